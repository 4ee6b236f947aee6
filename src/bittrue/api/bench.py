"""`bench`: latency, load time, memory and throughput."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Unpack

import numpy as np

from bittrue.core.dims import is_mask
from bittrue.core.errors import BittrueError
from bittrue.core.machine import peak_bytes
from bittrue.core.progress import track
from bittrue.data import Data, batches
from bittrue.data.audio.dataset import Streams
from bittrue.engines import Runner, Tensors
from bittrue.evaluation.options import Options, Source, name_of, open_data, runner_options
from bittrue.evaluation.results import Benchmark, LayerProfile
from bittrue.evaluation.streams.running import streamed
from bittrue.inference.pool import Pool, timed


def bench(
    source: Source,
    data: Data | None = None,
    *,
    warmup: int = 5,
    repeat: int = 100,
    workers: int = 1,
    profile: bool = False,
    **options: Unpack[Options],
) -> Benchmark:
    """Time `repeat` inferences on each worker, on the first sample of `data` or on seeded noise.

    Streams run whole, in turn, until there have been that many frames.
    """
    if warmup < 0 or repeat < 1:
        raise BittrueError(f"warmup is {warmup} and repeat is {repeat}. Give at least 0 and 1.")
    settings, timeout = runner_options(options), options.get("timeout")
    with Pool(source, settings, workers) as pool:
        runner = pool.runner
        dataset = None if data is None else open_data(data, runner, options)
        feeds = _noise(runner) if dataset is None else next(batches(dataset, runner.inputs))
        threads = options.get("threads", 1)
        peak, layers = _profile(runner, feeds, min(repeat, 30), threads) if profile else (None, [])
        for _ in range(warmup * workers):  # the runners take turns
            pool.run(feeds, timeout=timeout)
        start = time.perf_counter()
        if isinstance(dataset, Streams):
            seconds = [
                x
                for each in pool.map(lambda _: _stream(pool, dataset, repeat, timeout), range(workers))
                for x in each
            ]
        elif workers == 1:
            seconds = [timed(runner, feeds, timeout=timeout)[1] for _ in track(range(repeat), "Timing")]
        else:
            with ThreadPoolExecutor(workers) as executor:
                seconds = list(
                    executor.map(lambda _: pool.run(feeds, timeout=timeout)[1], range(repeat * workers))
                )
        own_clock = runner.device_seconds is not None or isinstance(dataset, Streams)  # reading is left out
        elapsed = sum(seconds) / workers if own_clock else time.perf_counter() - start
        arena, weights = runner.memory if runner.engine == "native" else (None, None)
    process = peak_bytes()
    start = time.perf_counter()  # the first load also paid for importing the engine
    with Runner(source, **settings):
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
    )


def _stream(pool: Pool, dataset: Streams, count: int, timeout: float | None) -> list[float]:
    with pool.borrowed() as runner:
        runs = (
            run
            for s in itertools.cycle(dataset.streams)
            for run in streamed(runner, dataset, s, timeout=timeout)
        )
        return [seconds for _, seconds in itertools.islice(runs, count)]


def _noise(runner: Runner) -> Tensors:
    """Integer inputs other than pixels may be indices, so they are zero. A mask hides nothing."""
    random = np.random.default_rng(0)
    feeds = {}
    for info in runner.inputs:
        top = 256 if info.dtype.itemsize == 1 else 1
        values = (
            random.standard_normal(info.shape)
            if info.dtype.kind == "f"
            else random.integers(0, top, info.shape)
        )
        values = np.ones(info.shape) if is_mask(info.name) else values
        feeds[info.name] = np.asarray(values).astype(info.dtype)
    return feeds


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
