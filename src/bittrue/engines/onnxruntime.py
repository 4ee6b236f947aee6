"""ONNX Runtime: the float reference, and an independent check of quantized files.

It runs the file as it was written, without bittrue's graph passes, so that it can judge them.
"""

import threading
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from bittrue import graph
from bittrue.core import extents
from bittrue.core.errors import BittrueError, RunTimeoutError, few
from bittrue.core.facts import FACTS_KEY
from bittrue.core.limits import MAX_TENSOR_BYTES
from bittrue.core.state import stored_pairs
from bittrue.engines.base import Engine, EngineOptions, TensorInfo, Tensors
from bittrue.graph.constants import bind_constants
from bittrue.graph.dataflow import after_selection, table_rows
from bittrue.graph.edit import dims
from bittrue.graph.facts import settle
from bittrue.graph.facts.recipe import fix_stated_size
from bittrue.graph.ports import declare_state, filled, largest, open_sizes, share_batch, state_shapes, symbols
from bittrue.graph.session import onnxruntime, open_session


class OnnxRuntimeEngine(Engine):
    def __init__(self, source: Path | bytes, options: EngineOptions) -> None:
        self._name = "the model" if isinstance(source, bytes) else str(source)
        if options.isa or options.model:
            raise BittrueError("--isa and --model are for artifacts, not for onnxruntime. Leave them out.")
        model = as_written(source, options)
        self.recipe = settled_recipe(model, source)
        self.tables = table_rows(model.graph)
        self.pairs = stored_pairs(model.metadata_props)
        self.inputs = [self._input(value) for value in model.graph.inputs if not value.is_initializer()]
        outputs = [str(value.name) for value in model.graph.outputs]
        self._names = outputs
        proto = ir.to_proto(model)
        self._capacities, varying = _selected(model)
        if options.all_tensors:
            inner = [name for name in activations(model) if name not in varying]
            self._names = list(dict.fromkeys([*inner, *outputs]))
            proto.graph.output.extend(onnx.ValueInfoProto(name=n) for n in self._names if n not in outputs)
        self._session = open_session(proto, "deployed", options.threads, self._name)
        # One run gives every shape, also those that inference leaves open, and shows that the model runs.
        ones = {info.name: np.ones(info.shape, info.dtype) for info in self.inputs}
        results = self.run(ones, {}, raw=False, timeout=None)
        infos = {name: TensorInfo(name, array.shape, array.dtype) for name, array in results.items()}
        self.outputs = [infos[name] for name in (*outputs, *(n + extents.SUFFIX for n in self._capacities))]
        self.tensors = list(infos.values()) if options.all_tensors else ()

    def run(self, feeds: Tensors, out: Tensors, *, raw: bool, timeout: float | None) -> Tensors:
        options = onnxruntime.RunOptions()
        options.log_severity_level = 4
        timer = threading.Timer(timeout, setattr, (options, "terminate", True)) if timeout else None
        try:
            if timer:
                timer.start()
            results = self._session.run(self._names, feeds, options)
        except Exception as error:  # its exceptions share no other base
            if options.terminate:
                raise RunTimeoutError(f"the inference passed its limit of {timeout} s.") from error
            raise BittrueError(f"{self._name}: onnxruntime could not run it: {error}") from error
        finally:
            if timer:
                timer.cancel()
        for name, result in zip(self._names, results, strict=True):
            if not isinstance(result, np.ndarray):
                raise BittrueError(f"{self._name}: {name!r} is not a tensor. Choose others with --outputs.")
        tensors: Tensors = dict(zip(self._names, results, strict=True))
        for name, shape in self._capacities.items():
            tensors[name + extents.SUFFIX] = np.array(tensors[name].shape, np.int64)
            tensors[name] = extents.padded(tensors[name], shape)
        return tensors

    def _input(self, value: ir.Value) -> TensorInfo:
        if not isinstance(value.type, ir.TensorType) or value.shape is None or not value.type.dtype:
            raise BittrueError(f"{self._name}: input {value.name!r} is not a tensor. Export it with one.")
        info = TensorInfo(str(value.name), value.shape.numpy(), value.type.dtype.numpy())
        if (
            min(info.shape, default=1) < 1
            or np.prod(info.shape, dtype=float) * info.dtype.itemsize > MAX_TENSOR_BYTES
        ):
            raise BittrueError(
                f"{self._name}: input {info.name!r} has shape {info.shape}; a tensor holds from 1 to "
                f"{MAX_TENSOR_BYTES:,} bytes. Choose another --shape or --batch."
            )
        return info


def settled_recipe(model: ir.Model, source: Path | bytes) -> str:
    """The recipe and the facts of a model whose inputs are fixed, as `Engine.recipe` holds them."""
    settle(model, source)
    return "".join(model.metadata_props.get(key, "") for key in (graph.RECIPE_KEY, FACTS_KEY))


def _selected(model: ir.Model) -> tuple[dict[str, tuple[int, ...]], set[str]]:
    """The capacities that an artifact gives the outputs, and the tensors that may have no fixed shape.

    With them, results can be stacked and compared as an artifact's are.
    """
    if not (later := {str(value.name) for value in after_selection(model.graph, varying=True)}):
        return {}, set()
    try:
        imported = graph.load(model).graph
    except BittrueError:  # ONNX Runtime may still run it
        return {}, set()
    own = {value.name for value in model.graph.outputs}
    outputs = {str(value.name): value for value in imported.outputs}
    added = [name for name, extent in extents.extents_among(outputs).items() if extent not in own]
    fixed = {v.name for node in imported for v in node.outputs if v.shape and v.shape.is_static()}
    return {name: dims(outputs[name]) for name in added}, later - fixed


def as_written(source: Path | bytes, options: EngineOptions) -> ir.Model:
    """The file's own graph, cut and with its inputs fixed as `options` say."""
    origin = "the model" if isinstance(source, bytes) else str(source)
    model = _read(origin, source, options)
    fix_stated_size(model, source, options)
    named = largest(model.graph, options.dims)
    share_batch(model.graph, named, options.shapes or {})
    constants, shapes = options.constants or {}, options.shapes or {}
    bind_constants(model.graph, constants, shapes)
    options = replace(options, shapes={name: shapes[name] for name in shapes if name not in constants})
    pairs, shapes = declare_state(model, options.state), options.shapes or {}
    opened = state_shapes(model.graph, pairs, shapes, bool(options.batch or named))
    options = replace(options, shapes={**opened, **shapes})
    if options.outputs:
        _cut(origin, model, [*options.outputs, *pairs])
    if _fix_shapes(origin, model, options, named):
        return model
    # A batch that the file has fixed is also written into its Reshapes.
    used = {name for value in model.graph.inputs for name in symbols(value)}
    named = {name: size for name, size in named.items() if name in used}
    return graph.load(model, shapes=options.shapes, dims=named, batch=options.batch)


def _read(origin: str, source: Path | bytes, options: EngineOptions) -> ir.Model:
    try:
        return graph.as_stored(
            onnx.load_model_from_string(source) if isinstance(source, bytes) else source, options
        )
    except Exception as error:  # ours, or protobuf's
        raise BittrueError(f"{origin}: {str(error).removeprefix(f'{origin}: ')}") from error


def _cut(origin: str, model: ir.Model, names: Sequence[str]) -> None:
    values = {value.name: value for node in model.graph for value in node.outputs}
    if missing := [name for name in names if name not in values]:
        raise BittrueError(f"{origin} computes no tensor named {missing}. Check --outputs.")
    model.graph.outputs[:] = [values[name] for name in dict.fromkeys(names)]
    RemoveUnusedNodesPass()(model)
    model.graph.inputs[:] = [value for value in model.graph.inputs if value.uses()]


def _fix_shapes(origin: str, model: ir.Model, options: EngineOptions, named: dict[str, int]) -> bool:
    """Give the inputs their shapes. False if that would change a size that the file has fixed."""
    inputs = {str(value.name): value for value in model.graph.inputs if not value.is_initializer()}
    shapes = options.shapes or {}
    if unknown := [name for name in shapes if name not in inputs]:
        raise BittrueError(f"{origin} has inputs {few(map(repr, inputs))}, not {unknown}. Check --shape.")
    fixed: dict[str, list[Any]] = {}
    unfixed: dict[ir.Value, list[int | None] | None] = {}
    for name, value in inputs.items():
        declared = [n if isinstance(n, int) and n > 0 else None for n in value.shape or ()]
        sizes: list[Any] = list(shapes.get(name, declared))
        if sizes and name not in shapes:
            sizes[0] = options.batch or sizes[0] or 1
        if len(sizes) == len(declared):
            by = (
                f"--shape {name}" if name in shapes else f"--batch {options.batch}" if options.batch else None
            )
            sizes = filled(value, sizes, named, by)
        fixed[name] = sizes
        if None in sizes or (value.shape is None and name not in shapes):
            unfixed[value] = sizes or None
        elif value.shape is not None and (
            len(sizes) != len(declared)
            or any(a not in (None, b) for a, b in zip(declared, sizes, strict=True))
        ):
            return False
    if unfixed:
        raise BittrueError(f"{origin}: {open_sizes(unfixed)}")
    for name, sizes in fixed.items():
        inputs[name].shape = ir.Shape(sizes)
    return True


def activations(model: ir.Model) -> list[str]:
    """The tensors that depend on an input, in graph order, except bf16 ones, which it cannot return."""
    live = {value for value in model.graph.inputs if not value.is_initializer()}
    names = []
    for node in model.graph:
        if live.isdisjoint(node.inputs) or node.op_type in ("Shape", "Size"):
            continue
        live.update(node.outputs)
        if node.op_type != "Cast" or node.attributes.get_int("to") != ir.DataType.BFLOAT16:
            names += [value.name for value in node.outputs if value.name and value.uses()]
    return names
