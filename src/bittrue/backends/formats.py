"""The files that other vendors' tools take. A profile's `[backend]` names the format and the engine."""

import contextlib
import importlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import onnx_ir as ir

from bittrue.core.errors import BittrueError
from bittrue.core.files import StrPath, scratch_folder, suffix_of, writing
from bittrue.engines import Runner, Tensors
from bittrue.graph.traits import PRODUCTS
from bittrue.targets.profile import Profile


class Format(NamedTuple):
    """Its module, of the same name, has `check(model, target)` and `write(model, target, probes)`."""

    suffix: str
    engine: str  # what judges the file, unless the profile names another


FORMATS = {
    "qdq": Format(".onnx", "onnxruntime"),
    "tflite": Format(".tflite", "litert"),
}
TOOLS = {"litert": "LiteRT", "onnxruntime": "ONNX Runtime"}


@dataclass(frozen=True)
class TargetFile:
    """A quantized model in its target's format."""

    content: bytes
    suffix: str
    engine: str

    @property
    def tool(self) -> str:
        return TOOLS.get(self.engine, self.engine)

    @contextlib.contextmanager
    def on_disk(self, name: str = "model") -> Iterator[Path]:
        with contextlib.ExitStack() as stack:
            with writing("a temporary file"):
                path = stack.enter_context(scratch_folder()) / f"{name}{self.suffix}"
                path.write_bytes(self.content)
            yield path

    @contextlib.contextmanager
    def runner(self) -> Iterator[Runner]:
        with self.on_disk() as path, Runner(path, self.engine) as runner:
            yield runner


def format_of(target: Profile) -> Format | None:
    """None for a target that bittrue's own runtime runs, or previews."""
    if (name := target.backend.format) is None:
        return None
    if name not in FORMATS:
        raise BittrueError(
            f"the target {target.name!r} has the format {name!r}. Choose from {', '.join(FORMATS)}."
        )
    return Format(FORMATS[name].suffix, target.backend.engine or FORMATS[name].engine)


def written_to(path: StrPath, target: Profile) -> bool:
    """Whether `path` asks for the target's own file, and not for plain QDQ ONNX."""
    own, suffix = format_of(target), suffix_of(path)
    if suffix == ".tflite" and not (own and own.suffix == suffix):
        raise BittrueError(f"{path}: the target {target.name!r} writes no TFLite. Give --target tflite.")
    return own is not None and own.suffix == suffix


def caveat(target: Profile) -> str | None:
    """What every result for this target must say."""
    if (own := format_of(target)) is None:
        return target.caveat
    tool = TOOLS.get(own.engine, own.engine)
    return f"The {own.suffix} file for {target.name!r} was checked in {tool} on this CPU, and on no silicon."


def check(model: ir.Model, target: Profile) -> None:
    """Refuse a float model that the target's format cannot hold, before any time goes into quantizing it."""
    if format_of(target):
        _module(target).check(model, target)


def export(model: ir.Model, target: Profile, probes: Sequence[str] = ()) -> TargetFile:
    """The file for a QDQ model. `probes` name inner tensors to add to its outputs."""
    own = format_of(target)
    assert own is not None
    return TargetFile(_module(target).write(model, target, probes), *own)


def layer_results(model: ir.Model) -> list[str]:
    """Each layer's result in a QDQ model, after any clamp. Any of the model's files stores these."""
    found = []
    for value in (node.inputs[0] for node in model.graph if node.op_type == "QuantizeLinear"):
        node = value.producer() if value and not value.is_graph_output() else None
        while node and node.op_type in ("Relu", "Clip") and node.inputs[0]:
            node = node.inputs[0].producer()
        if value and node and node.op_type in PRODUCTS:
            found.append(str(value.name))
    return list(dict.fromkeys(found))


@contextlib.contextmanager
def session(model: ir.Model, target: Profile, names: Sequence[str]) -> Iterator[Callable[[Tensors], Tensors]]:
    """A function from feeds to these tensors. The outputs are those of the file that ships.

    Inner tensors come from a second file, since exposing them can change what a runtime fuses.
    """
    outputs = {value.name for value in model.graph.outputs}
    inner = [name for name in names if name not in outputs]
    files = [export(model, target, inner)] if inner else []
    with contextlib.ExitStack() as stack:
        runners = [stack.enter_context(each.runner()) for each in (*files, export(model, target))]
        yield merged(runners)


def merged(runners: Sequence[Runner]) -> Callable[[Tensors], Tensors]:
    """A function from feeds to the outputs of them all. Of a name that several have, the last one's."""
    return lambda feeds: {n: x for runner in runners for n, x in runner.run(feeds, trim=False).items()}


def _module(target: Profile) -> Any:
    return importlib.import_module(f"bittrue.backends.{target.backend.format}")
