"""`verify`: an engine against the simulator, and against a reference dump."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any, Unpack

from bittrue.api.run import Collector, padding_of
from bittrue.core.errors import BittrueError
from bittrue.core.facts import earlier_failure
from bittrue.core.float_modes import default_float_modes
from bittrue.core.progress import track
from bittrue.data import Data, batches
from bittrue.engines import Runner, TensorInfo, Tensors
from bittrue.evaluation.comparing import Advice, Comparison, compare_dumps, pair_names
from bittrue.evaluation.dumps import Dump, DumpSource, read_dump
from bittrue.evaluation.options import Options, Source, name_of, open_data, runner_options
from bittrue.evaluation.plans import other_plans
from bittrue.evaluation.results import Verification
from bittrue.evaluation.tolerance import Tally, TensorCheck, Tolerance, Values

_LACKING = "the engine has no tensor of this name and shape"
_ADVICE = Advice(
    raw="save the reference as .npz, with its shape and type",
    unscaled="save the reference as floats",
)


@default_float_modes()
def verify(
    source: Source,
    data: Data,
    *,
    reference: DumpSource | None = None,
    tolerance: Tolerance | None = None,
    allow_absent: bool = False,
    outputs_only: bool = False,
    **options: Unpack[Options],
) -> Verification:
    """Check that every tensor has the simulator's bytes on each sample.

    With a `reference`, also compare with that: exactly, or within `tolerance` if one is given.
    """
    if reference is None and (tolerance or allow_absent):
        raise BittrueError("the simulator is always matched exactly. A tolerance needs a --reference.")
    settings: dict[str, Any] = runner_options(options) | {"all_tensors": not outputs_only}
    if str(source).lower().endswith(".onnx"):
        settings["engine"] = settings.get("engine") or "native"
    expected = None if reference is None else read_dump(reference)
    with ExitStack() as stack:
        runner = stack.enter_context(Runner(source, **settings))
        simulator = None
        if runner.engine in ("native", "remote"):
            shared = {
                key: value
                for key, value in settings.items()
                if key not in ("engine", "isa", "via", "threads")
            }
            simulator = stack.enter_context(Runner(source, "simulator", **shared))
        elif expected is None:
            raise BittrueError(f"there is nothing to check {runner.engine} against. Give a --reference.")
        dataset = open_data(data, runner, options)
        if simulator and runner.dims:
            simulator.resize(runner.sizes)
        infos = {info.name: info for info in runner.tensors or (*runner.outputs, *runner.extents)}
        simulated = (simulator.tensors or (*simulator.outputs, *simulator.extents)) if simulator else ()
        tallies = {
            t.name: Tally(t.name, t.shape, nan_matches=True)
            for t in simulated
            if t.name in infos and infos[t.name].shape == t.shape
        }
        kept = [infos[name] for name in _wanted(expected, infos, runner)] if expected else []
        collector = Collector(dataset, kept)
        steps = -(-len(dataset) // dataset.feeder.batch)
        for step, feeds in enumerate(track(batches(dataset, runner.inputs), "Verifying", steps)):
            for each in filter(None, (runner, simulator) if dataset.begins(step) else ()):
                each.reset()
            try:
                results = runner.run(feeds, raw=True, timeout=options.get("timeout"), trim=False)
            except BittrueError as error:
                if step and simulator:
                    differing = sum(tally.check(None).status != "PASS" for tally in tallies.values())
                    error.add_note(f"In the {step} inferences before this, {differing} tensors differed.")
                raise
            collector.add(results)
            truth = simulator.run(feeds, raw=True, trim=False) if simulator else {}
            for info in simulated:
                if info.name in tallies:
                    tallies[info.name].add(_values(results, infos[info.name]), _values(truth, info))
        others = list(_other_plans(runner, simulator, feeds)) if simulator and runner.dims else []

    engine = f"{runner.engine} ({runner.isa})" if runner.isa else runner.engine
    against_simulator = against_reference = None
    if simulator:
        checks = [
            tallies[t.name].check(None) if t.name in tallies else TensorCheck(t.name, "FAIL", _LACKING)
            for t in simulated
        ]
        against_simulator = Comparison(engine, "simulator", None, checks + others)
    if expected is not None:
        scales = {info.name: (info.scale, info.zero_point or 0) for info in kept if info.scale}
        actual = Dump(collector.finish(), scales, mask=padding_of(dataset), streams=dataset.lengths)
        checks, _, drifts = compare_dumps(actual, expected, tolerance, advice=_ADVICE)
        names = {info.name for info in kept}
        unchecked = [name for name in infos if name not in names]
        against_reference = Comparison(
            engine, name_of(reference), tolerance, checks, unchecked, allow_absent, drifts
        )
    threads = options.get("threads", 1)
    earlier = earlier_failure(runner.facts)
    return Verification(
        len(dataset), runner.engine, runner.isa, threads, against_simulator, against_reference, earlier
    )


def _other_plans(runner: Runner, simulator: Runner, feeds: Tensors) -> Iterator[TensorCheck]:
    for label, fitted in other_plans(runner, simulator, feeds):
        results, truth = (each.run(fitted, raw=True, trim=False) for each in (runner, simulator))
        infos = {info.name: info for info in runner.tensors or (*runner.outputs, *runner.extents)}
        for info in simulator.tensors or (*simulator.outputs, *simulator.extents):
            name = f"{info.name} ({label})"
            if info.name not in infos or infos[info.name].shape != info.shape:
                yield TensorCheck(name, "FAIL", _LACKING)
                continue
            tally = Tally(name, info.shape, nan_matches=True)
            tally.add(_values(results, infos[info.name]), _values(truth, info))
            yield tally.check(None)


def _wanted(expected: Dump, infos: dict[str, TensorInfo], runner: Runner) -> list[str]:
    """The tensors that the reference speaks of. One without a name is the output."""
    names = set(pair_names(infos, expected.tensors, expected.nameless).values())
    if expected.nameless and not names:
        names = {info.name for info in runner.outputs}
    return [name for name in infos if name in names]


def _values(results: Tensors, info: TensorInfo) -> Values:
    return Values(results[info.name], (info.scale, info.zero_point or 0) if info.scale else None)
