"""`bench`: latency, load time, memory and throughput."""

import itertools
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from bittrue.api.requests import BenchRequest, takes
from bittrue.core.errors import BittrueError
from bittrue.core.machine import peak_bytes
from bittrue.core.options import Loading, keywords
from bittrue.core.progress import track
from bittrue.core.random_inputs import random_inputs
from bittrue.data import Dataset
from bittrue.data.feeder import Feeder
from bittrue.engines import Runner, Tensors
from bittrue.evaluation.opening import model_warnings, name_of, open_data
from bittrue.evaluation.results import Benchmark, LayerProfile
from bittrue.inference import Batch, Pool, batches
from bittrue.inference.loop import run_batches

_HELD_BYTES = 1 << 24  # of the frames that are timed


@takes(BenchRequest)
def bench(request: BenchRequest) -> Benchmark:
    """Time `repeat` inferences on each worker, on the first sample of `data` or on seeded noise.

    A stream's frames run in turn, with the state carried along.
    """
    source, repeat, workers, threads = request.source, request.repeat, request.workers, request.threads
    if request.warmup < 0 or repeat < 1:
        raise BittrueError(f"warmup is {request.warmup} and repeat is {repeat}. Give at least 0 and 1.")
    with Pool(source, request, workers) as pool:
        runner = pool.runner
        dataset = None if request.data is None else open_data(request.data, runner, request)
        inputs = _inputs(runner, dataset, repeat)
        peak, layers = (
            _profile(runner, inputs[0].feeds, min(repeat, 30), threads) if request.profile else (None, [])
        )

        def timed(count: int) -> Iterator[float]:
            return (
                step.seconds
                for step in run_batches(pool, 0, itertools.islice(itertools.cycle(inputs), count))
            )

        for _ in range(workers):  # the runners take turns
            list(timed(request.warmup))
        start = time.perf_counter()
        if workers == 1:
            seconds = list(track(timed(repeat), "Timing", repeat))
        else:
            with ThreadPoolExecutor(workers) as executor:
                seconds = [
                    x for each in executor.map(lambda n: list(timed(n)), [repeat] * workers) for x in each
                ]
        elapsed = time.perf_counter() - start if runner.device_seconds is None else sum(seconds) / workers
        arena, weights = runner.memory if runner.engine == "native" else (None, None)
    process = peak_bytes()
    start = time.perf_counter()  # the first load also paid for importing the engine
    with Runner(source, **keywords(Loading, request)):
        load = time.perf_counter() - start
    median, p90, p99, least = (np.percentile(seconds, [50, 90, 99, 0]) * 1e3).tolist()
    return Benchmark(
        model=name_of(source),
        engine=runner.engine,
        isa=runner.isa,
        threads=threads,
        workers=workers,
        repeat=repeat,
        median_ms=median,
        p90_ms=p90,
        p99_ms=p99,
        min_ms=least,
        load_ms=load * 1e3,
        inferences_per_second=len(seconds) / max(elapsed, 1e-9),
        process_peak_bytes=process,
        arena_bytes=arena,
        weight_bytes=weights,
        peak_gmacs=peak,
        layers=layers,
        warnings=dataset.warnings if dataset else model_warnings(runner),
    )


def _inputs(runner: Runner, dataset: Dataset | None, most: int) -> list[Batch]:
    """Decoded beforehand, so that reading is not timed."""
    if dataset is None:
        noise = random_inputs([(x.name, x.shape, x.dtype) for x in runner.inputs], index_bytes=2)
        return [Batch((0,), noise, Feeder(tuple(runner.inputs)))]
    steps = min(most, _HELD_BYTES // (sum(info.nbytes for info in runner.inputs) + 1024) + 1)
    return list(batches(dataset.opening(dataset.feeder.batch, steps)))


def _profile(runner: Runner, feeds: Tensors, repeat: int, threads: int) -> tuple[float, list[LayerProfile]]:
    from bittrue.targets.peak import peak_gmacs

    layers = runner.profile(feeds)
    times = np.median([[layer.seconds for layer in runner.profile(feeds)] for _ in range(repeat)], axis=0)
    peak, total = peak_gmacs(runner.isa), max(float(times.sum()), 1e-9)
    profiles = []
    for layer, seconds in zip(layers, times.tolist(), strict=True):
        gmacs = layer.macs / max(seconds, 1e-9) / 1e9
        shares = (seconds / total, gmacs, gmacs / (peak * threads))
        profiles.append(LayerProfile(layer.name, layer.kernel, layer.macs, seconds * 1e3, *shares))
    return peak, profiles
