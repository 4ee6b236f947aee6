"""`verify`: an engine against the simulator, and against a reference dump."""

import itertools
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import replace

import numpy as np

from bittrue.api.requests import VerifyRequest, takes
from bittrue.core.errors import BittrueError
from bittrue.core.extents import padded
from bittrue.core.files import suffix_of
from bittrue.core.float_modes import default_float_modes
from bittrue.core.metrics import ErrorStats, Values
from bittrue.core.progress import track
from bittrue.data import Dataset
from bittrue.engines import TensorInfo, Tensors
from bittrue.evaluation.comparing import Advice, Comparison, compare_dumps, pair_names
from bittrue.evaluation.dumps import Dump, read_dump
from bittrue.evaluation.opening import model_warnings, name_of, open_data
from bittrue.evaluation.results import Verification
from bittrue.evaluation.tolerance import TensorCheck, check_tensor
from bittrue.inference import Pool, infer
from bittrue.inference.collect import Collector

_ADVICE = Advice(
    raw="save the reference as .npz, with its shape and type",
    unscaled="save the reference as floats",
)


@takes(VerifyRequest)
@default_float_modes()
def verify(request: VerifyRequest) -> Verification:
    """Check that every tensor has the simulator's bytes on each sample.

    With a `reference`, also compare with that: exactly, or within `tolerance` if one is given.
    """
    source, tolerance = request.source, request.tolerance
    if request.reference is None and (tolerance or request.allow_absent):
        raise BittrueError("the simulator is always matched exactly. A tolerance needs a --reference.")
    if suffix_of(source) == ".onnx" or (suffix_of(source) == ".tflite" and request.reference is None):
        request = replace(request, engine=request.engine or "native")
    expected = None if request.reference is None else read_dump(request.reference)
    with ExitStack() as stack:
        how = {"all_tensors": not request.outputs_only, "raw": True, "trim": False}
        pool, simulator = stack.enter_context(Pool(source, request, **how)), None
        runner = pool.runner
        if runner.engine in ("native", "remote"):
            simulating = replace(request, engine="simulator", isa=None, via=None, threads=1, timeout=None)
            simulator = stack.enter_context(Pool(source, simulating, **how))
        elif expected is None:
            raise BittrueError(f"there is nothing to check {runner.engine} against. Give a --reference.")
        dataset = open_data(request.data, runner, request)
        kept = _in_reference(expected, pool) if expected else []
        collector, checks = Collector(dataset, kept), []
        if simulator:
            checks = _against_simulator(pool, simulator, dataset, collector)
        else:
            for step in track(infer(pool, dataset), "Verifying", collector.steps):
                collector.add(step)

    engine = f"{runner.engine} ({runner.isa})" if runner.isa else runner.engine
    against_simulator = Comparison(engine, "simulator", None, checks) if simulator else None
    against_reference = None
    if expected is not None:
        scales = {info.name: (info.scale, info.zero_point or 0) for info in kept if info.scale}
        actual = Dump(collector.tensors, scales, padding=collector.padding, streams=dataset.lengths)
        checks, _, drifts = compare_dumps(actual, expected, tolerance, advice=_ADVICE)
        unchecked = [info.name for info in pool.listed if info.name not in actual.tensors]
        against_reference = Comparison(
            engine, name_of(request.reference), tolerance, checks, unchecked, request.allow_absent, drifts
        )
    parts = (against_simulator, against_reference, model_warnings(runner))
    return Verification(len(dataset), runner.engine, runner.isa, request.threads, *parts)


class _ByteCheck:
    """Each of the simulator's tensors beside the engine's, at the sizes that both have now."""

    def __init__(self, pool: Pool, simulator: Pool) -> None:
        self._ours, self._theirs = {info.name: info for info in pool.listed}, simulator.listed
        alike = [t for t in self._theirs if t.name in self._ours and self._ours[t.name].shape == t.shape]
        self._errors = {info.name: (info, ErrorStats(detailed=True)) for info in alike}

    def add(self, actual: Tensors, expected: Tensors) -> None:
        for name, (info, errors) in self._errors.items():
            errors.add(_values(actual, self._ours[name]), _values(expected, info))

    def checks(self, suffix: str = "") -> list[TensorCheck]:
        return [
            check_tensor(t.name + suffix, t.shape, self._errors[t.name][1], nan_matches=True)
            if t.name in self._errors
            else TensorCheck(t.name + suffix, "FAIL", "the engine has no tensor of this name and shape")
            for t in self._theirs
        ]


def _against_simulator(
    pool: Pool, simulator: Pool, dataset: Dataset, collector: Collector
) -> list[TensorCheck]:
    if pool.runner.dims:
        simulator.runner.resize(pool.runner.sizes)
    same, done = _ByteCheck(pool, simulator), 0
    with closing(infer(pool, dataset)) as ours, closing(infer(simulator, dataset)) as theirs:
        try:
            for step, expected in track(zip(ours, theirs, strict=True), "Verifying", collector.steps):
                collector.add(step)
                same.add(step.outputs, expected.outputs)
                done += 1
        except BittrueError as error:
            if done:
                differing = sum(check.status != "PASS" for check in same.checks())
                error.add_note(f"In the {done} inferences before this, {differing} tensors differed.")
            raise
    return [*same.checks(), *_other_plans(pool, simulator, step.feeds)]


def _other_plans(pool: Pool, simulator: Pool, feeds: Tensors) -> Iterator[TensorCheck]:
    """One inference on each plan that `feeds` did not take.

    Where the model takes that, the size is one short of the plan's, so that the runner pads it.
    """
    runners, start, dims = (pool.runner, simulator.runner), pool.runner.sizes, pool.runner.dims
    taken = tuple(dim.planned(start[dim.name]) for dim in dims)
    for values in itertools.product(*(dim.values for dim in dims)):
        if values == taken:
            continue
        sizes = {
            dim.name: value - (dim.padded and value - 1 not in (0, *dim.values))
            for dim, value in zip(dims, values, strict=True)
        }
        for runner in runners:
            runner.resize(sizes)
            runner.reset()
        fitted = {
            info.name: np.asarray(padded(feeds[info.name][tuple(map(slice, info.shape))], info.shape))
            for info in pool.runner.inputs
        }
        same = _ByteCheck(pool, simulator)
        same.add(*(runner.run(fitted, raw=True, trim=False) for runner in runners))
        label = ", ".join(f"{dim.name}={sizes[dim.name]}" for dim in dims if len(dim.values) > 1)
        yield from same.checks(f" ({label})")


def _in_reference(expected: Dump, pool: Pool) -> list[TensorInfo]:
    """The tensors that the reference has. One without a name is the output."""
    infos = {info.name: info for info in pool.listed}
    names = set(pair_names(infos, expected.tensors, expected.nameless).values())
    if expected.nameless and not names:
        names = {info.name for info in pool.runner.outputs}
    return [info for name, info in infos.items() if name in names]


def _values(outputs: Tensors, info: TensorInfo) -> Values:
    return Values(outputs[info.name], (info.scale, info.zero_point or 0) if info.scale else None)
