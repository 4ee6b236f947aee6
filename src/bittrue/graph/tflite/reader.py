"""Follows a file's operators, calls and loops, with every shape known, and gives each to its rule."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from bittrue.core.errors import BittrueError
from bittrue.core.limits import MAX_NODES
from bittrue.core.options import Importing
from bittrue.core.state import STATE_KEY
from bittrue.core.tflite import metadata
from bittrue.core.tflite.file import (
    File,
    OperatorRecord,
    Quantization,
    Subgraph,
    TensorRecord,
    item,
    parse,
    refusing_damage,
)
from bittrue.graph.edit import IR_VERSION, OPSET, REASON, TFLITE, constant, dims
from bittrue.graph.editor import Editor
from bittrue.graph.shapes import check_limits
from bittrue.graph.tflite import layers, moves, recurrent, selections  # noqa: F401 - for their rules
from bittrue.graph.tflite.builder import (
    NCHW,
    RULES,
    Builder,
    Result,
    Tensor,
    UnsupportedError,
    along,
    data_type,
    dtype_of,
)
from bittrue.graph.tflite.elementwise import activated

_MOST_CALLS = 1 << 12  # of subgraphs, as when loops are unrolled
_MOST_DEPTH = 16
_FLOW = ("ASSIGN_VARIABLE", "CALL_ONCE", "IF", "READ_VARIABLE", "STABLEHLO_COMPOSITE", "VAR_HANDLE", "WHILE")
_MOVES_COMPLEX = ("EXPAND_DIMS", "RESHAPE", "SLICE", "SQUEEZE", "STRIDED_SLICE", "TRANSPOSE")
_COMPILED = {"edgetpu-custom-op": "an Edge TPU", "ethos-u": "an Ethos-U"}


@dataclass
class _Variable:
    """What a model keeps between runs. State starts at zero, so its port holds the change from `start`."""

    start: Tensor | None = None
    port: ir.Value | None = None  # the input that brings it, once something has read it
    latest: Tensor | None = None


# A variable's handle is its name. A bare value has no shape: it follows an open size or a fault.
Held = Tensor | str | ir.Value


@refusing_damage()
@np.errstate(all="ignore")
def to_onnx(content: bytes, options: Importing) -> ir.Model:
    """TFLite's padding depends on sizes, so the graph is for those that `options` give."""
    file = parse(content)
    for op in file.subgraphs[0].operators:
        if op.code in _COMPILED:
            raise BittrueError(
                f"this file was compiled for {_COMPILED[op.code]}. Give the one that it was compiled from."
            )
    stated = metadata.properties(file)
    model = _Reader(file, options, metadata.changes(stated).get("uint8", ())).model()
    model.metadata_props.update(metadata.in_own_layout(stated))
    return model


class _Reader:
    def __init__(self, file: File, options: Importing, unsigned: Sequence[str]) -> None:
        """The inputs in `unsigned` were uint8 in the model that bittrue wrote the file from."""
        self.unsigned = unsigned
        self.file, self.options, self.main = file, options, file.subgraphs[0]
        self.graph = ir.Graph([], [], nodes=[], opset_imports={"": OPSET}, name="main")
        self.b = Builder(self.graph, len(file.content))
        ports = dict.fromkeys([*self.main.inputs, *self.main.outputs, *self.main.tensors])
        self.names = {record: self.b.editor.fresh(record.name or "tensor") for record in ports}
        self.named: dict[TensorRecord, ir.Value] = {}  # in the file's layout, and under the file's name
        self.claimed: set[ir.Value] = set()
        self.constants: dict[TensorRecord, Tensor] = {}
        self.variables: dict[str, _Variable] = {}
        self.kept = {*self.main.kept_variables((options.state or {}).values())}
        self.calls = self.depth = self.steps = 0

    def model(self) -> ir.Model:
        results = self._call(self.main, [self._input(record) for record in self.main.inputs])
        self.graph.outputs.extend(map(self._output, self.main.outputs, results))
        model, pairs = ir.Model(self.graph, ir_version=IR_VERSION), {}
        for name, variable in self.variables.items():
            if variable.port and variable.latest:
                self.b.stem, value = name, self.b.cast(self.b.read(variable.latest), np.float32)
                value = self.b.op("Sub", value, self.b.read(variable.start)) if variable.start else value
                self.graph.outputs.append(port := self._alias(value, self.b.editor.fresh(f"{name}.next")))
                pairs[port.name] = variable.port.name
        if pairs:
            model.metadata_props[STATE_KEY] = json.dumps(pairs)
        return model

    def _input(self, record: TensorRecord) -> Held:
        """A quantized port is float32, as in the LiteRT engine. An artifact also takes its integers."""
        name, own, kind = self.names[record], _checked(record), record.type
        if record.fault or kind in ("complex64", "int4", "resource"):
            raise BittrueError(f"the input {name!r} {record.fault or f'holds {kind}'}. Use --engine litert.")
        given = (self.options.shapes or {}).get(name, ())
        shape = [None if size < 0 else size for size in record.signature]
        if len(given) == len(shape) > 0 and min(given) > 0:  # the import refuses any other
            shape = [shape[0] or given[0], *given[1:]]  # and it changes a batch that the file has fixed
        elif shape:
            shape[0] = shape[0] or max(self.options.batch or 1, 1)
        pixels = name in self.unsigned
        port = self._port(name, np.uint8 if pixels else np.float32 if own else kind, shape)
        self.named[record], self.b.stem = port, name
        if None in shape:
            return port
        check_limits(port)
        if own and pixels:
            own = replace(own, zero_point=own.zero_point + 128)
            return Tensor.of(self.b.dequantize(port, own), own)
        return Tensor.of(self.b.rounded(port, own, kind), own)

    def _port(self, name: str, dtype: object, shape: Sequence[int | None]) -> ir.Value:
        port = ir.Value(name=name, type=ir.TensorType(data_type(dtype)), shape=ir.Shape(shape))
        self.graph.inputs.append(port)
        self.claimed.add(port)
        return port

    def _output(self, record: TensorRecord, result: Held) -> ir.Value:
        if isinstance(result, str) or (isinstance(result, Tensor) and result.imaginary):
            raise BittrueError(
                f"the output {record.name!r} holds {record.type}. Only --engine litert can give it."
            )
        if record not in self.named and isinstance(result, Tensor):
            self.b.folding = True
            self.named[record] = self._alias(self.b.read(result), self.names[record])
        return self.named[record]

    def _alias(self, value: ir.Value, name: str) -> ir.Value:
        """`value` under this name, as the result of a node."""
        if value in self.claimed or value.producer() is None:
            value = self.b.editor.node("Identity", [value], {}, f"{self.b.stem}>Identity").outputs[0]
        self.claimed.add(value)
        value.name = name
        return value

    def _call(self, subgraph: Subgraph, arguments: Sequence[Held]) -> list[Held]:
        held = dict(zip(subgraph.inputs, arguments, strict=True))
        for index, op in enumerate(subgraph.operators):
            self.steps += 1
            if self.steps > MAX_NODES:
                raise BittrueError(
                    f"the model runs over {MAX_NODES:,} operators, which is the limit. Split it."
                )
            self._operator(replace(op, options=dict(op.options)), index, held)
        return [held[record] if record in held else self._constant(record) for record in subgraph.outputs]

    def _operator(self, op: OperatorRecord, index: int, held: dict[TensorRecord, Held]) -> None:
        # A converter joins the names of all that it fused, and the first says enough.
        stem = (op.outputs[0].name.partition(";")[0][-200:] if op.outputs else "") or f"{op.code}_{index}"
        self.b.stem, self.b.folding, reason = stem, False, None
        try:
            if any(record in held for record in op.outputs):
                raise ValueError("its result has been written before")
            if op.code not in (*RULES, *_FLOW) or op.is_custom == op.code.isupper():
                raise UnsupportedError(_unknown(op))
            for record in filter(None, (*op.inputs, *op.outputs)):
                if record.fault:
                    raise UnsupportedError(f"a tensor {record.fault}")
            if not any(isinstance(held.get(record), ir.Value) for record in op.inputs if record):
                inputs = [self._read(record, held) if record else None for record in op.inputs]
                results = self._flow(op, inputs) if op.code in _FLOW else self._convert(op, inputs)
                held.update(zip(op.outputs, results, strict=True))
                return
        except UnsupportedError as error:
            if self.depth:
                raise UnsupportedError(f"it holds {op.code}: {error}") from error
            reason = str(error)
        except (BittrueError, MemoryError):
            raise
        except Exception as error:  # any option or operand in a file can be wrong
            given = ", ".join(
                str(list(x.shape)) for r in op.inputs if r and isinstance(x := held.get(r), Tensor)
            )
            raise BittrueError(
                f"operator {index} ({op.code}, for {stem!r}) is not valid for inputs of {given or 'none'}: "
                f"{str(error).strip()[:300]}\nIf you gave --shape or --batch, try the model's own sizes. "
                "Otherwise the file is damaged: copy or convert it again."
            ) from error
        self._leave(op, held, reason)

    def _leave(self, op: OperatorRecord, held: dict[TensorRecord, Held], reason: str | None) -> None:
        """Keep an operator as it is. The import names it, unless --outputs cuts it off."""
        self.graph.opset_imports[TFLITE] = 1
        inputs = [self.named[record] for record in op.inputs if record in self.named]
        editor, count = Editor(self.b.editor), len(op.outputs)
        if not count:
            raise BittrueError(f"{op.code} cannot be compiled: {reason or 'its input has no fixed shape'}.")
        node = editor.node(op.code, inputs, {}, self.b.stem, outputs=count, domain=TFLITE, version=1)
        node.name = self.b.stem
        if reason:
            node.meta[REASON] = reason
        for record, value in zip(op.outputs, node.outputs, strict=True):
            value.name, held[record], self.named[record] = self.names[record], value, value

    def _read(self, record: TensorRecord, held: dict[TensorRecord, Held]) -> Held:
        if record in held:
            return held[record]
        if not record.is_variable:
            return self._constant(record)
        if self.depth:
            raise UnsupportedError("it keeps state")
        if record not in self.kept:
            self.b.reserve(4 * math.prod(record.shape))
            return Tensor.of(np.zeros(record.shape, np.float32))
        return self._recall(self.names[record], record)

    def _constant(self, record: TensorRecord) -> Tensor:
        if record not in self.constants:
            if (
                record.fault
                or min(record.shape, default=0) < 0
                or not (record.content.size or 0 in record.shape or record.sparsity)
            ):
                raise ValueError(f"the tensor {record.name!r} {record.fault or 'has no values'}")
            if record.type == "complex64":
                raise UnsupportedError("a constant is complex")
            # Making a sparse tensor dense takes an index for each element.
            self.b.reserve(math.prod(max(n, 1) for n in record.shape) * (16 if record.sparsity else 1))
            values = record.values()
            values = values.astype(np.float32) if record.type == "float16" else values
            self.constants[record] = Tensor.of(values, _checked(record, weights=True))
        return self.constants[record]

    def _recall(self, name: str, record: TensorRecord) -> Tensor:
        variable = self.variables.setdefault(name, _Variable())
        if variable.latest is None:
            b, own = self.b, _checked(record)
            variable.port = value = self._port(name, np.float32, record.shape)
            check_limits(value)
            value = b.op("Add", value, b.read(variable.start)) if variable.start else value
            value = b.rounded(value, own, record.type) if own else b.cast(value, np.dtype(record.type))
            variable.latest = Tensor.of(value, own)
        return variable.latest

    def _flow(self, op: OperatorRecord, inputs: Sequence[Held | None]) -> list[Held]:
        """Calls are inlined and loops unrolled, so their conditions must not depend on the data."""
        options, given = op.options, [each for each in inputs if each is not None]
        results: list[Held] = []
        match op.code, given:
            case "VAR_HANDLE", []:
                results = [f"{options['container']}/{options['sharedName']}.state".lstrip("/")]
            case "READ_VARIABLE", [str(name)]:
                results = [self._recall(name, op.outputs[0])]
            case "ASSIGN_VARIABLE", [str(name), Tensor() as value]:
                self.variables.setdefault(name, _Variable()).latest = value
            case "CALL_ONCE", []:
                self._enter(options["initSubgraphIndex"], [])
                for variable in (each for each in self.variables.values() if each.port is None):
                    if (start := variable.latest) and start.real().any():
                        variable.start = Tensor.of(start.real().astype(np.float32))
                    variable.latest = None
            case "STABLEHLO_COMPOSITE", _:
                results = self._enter(options["decompositionSubgraphIndex"], given)
            case "IF", [condition, *arguments]:
                branch = "thenSubgraphIndex" if _is_true(condition) else "elseSubgraphIndex"
                results = self._enter(options[branch], arguments)
            case "WHILE", _:
                results = given
                while _is_true(*self._enter(options["condSubgraphIndex"], results)):
                    results = self._enter(options["bodySubgraphIndex"], results)
            case _:
                raise ValueError("its inputs are not of the kinds that it takes")
        pairs = zip(op.outputs, results, strict=True)
        return [self._finish(record, x) if isinstance(x, Tensor) else x for record, x in pairs]

    def _enter(self, index: int, arguments: Sequence[Held]) -> list[Held]:
        self.calls += 1
        if self.calls > _MOST_CALLS or self.depth >= _MOST_DEPTH:
            raise UnsupportedError(f"it takes over {_MOST_CALLS:,} calls, or nests over {_MOST_DEPTH}")
        if not index:
            raise ValueError("it calls the model itself")
        stem, self.depth = self.b.stem, self.depth + 1
        try:
            return self._call(item(self.file.subgraphs, index, "subgraph"), arguments)
        finally:
            self.b.stem, self.b.folding, self.depth = stem, False, self.depth - 1

    def _convert(self, op: OperatorRecord, held: Sequence[Held | None]) -> list[Held]:
        inputs = [each for each in held if each is None or isinstance(each, Tensor)]
        if len(inputs) < len(held):
            raise ValueError("it reads a variable's handle")
        b, rule = self.b, RULES[op.code]
        b.folding = all(each.is_constant for each in inputs if each)
        results = _tensors(rule(b, op, *inputs))
        if any(x and x.imaginary for x in inputs) and op.code not in ("COMPLEX_ABS", "IMAG", "REAL"):
            if op.code not in _MOVES_COMPLEX or inputs[0] is None:
                raise UnsupportedError("it computes on complex numbers")
            (imaginary,) = _tensors(rule(b, op, inputs[0].imaginary, *inputs[1:]))
            results = [replace(results[0], imaginary=imaginary)]
        if (fused := op.options.get("fusedActivationFunction")) and "LSTM" not in op.code:
            first = results[0]
            results[0] = Tensor(activated(b, b.read(first, first.order), fused), first.order)
        kept = [record for record in op.inputs if record and record.is_variable]
        for record, latest in zip(kept, results[len(op.outputs) :], strict=True):
            if record in self.kept:
                self.variables[self.names[record]].latest = latest
        return [
            self._finish(record, x) for record, x in zip(op.outputs, results[: len(op.outputs)], strict=True)
        ]

    def _finish(self, record: TensorRecord, x: Tensor) -> Tensor:
        """A result in the type that the file gives it, rounded and named."""
        b = self.b
        if isinstance(x.content, ir.Value) and (values := constant(x.content)) is not None:
            x = Tensor(values, x.order)
        if not isinstance(value := x.content, ir.Value):
            return _as_constant(record, x)
        if x.imaginary:
            return x
        if 0 in dims(value):
            raise ValueError("its result is empty")
        own, dtype, name = _checked(record), np.dtype(record.type), self.names.get(record)
        in_order = x.order == tuple(range(x.rank))
        label = b.editor.fresh(f"{b.stem}.{'float' if in_order else 'nchw' if x.order == NCHW else 'moved'}")
        if value not in self.claimed:
            value.name = label
        if own and dtype_of(value) == dtype:
            value = b.dequantize(value, own)
        elif own and not own.matches(x.quantization):
            value = b.rounded(value, own, dtype)
        elif not own and record.quantization and dtype_of(value).kind == "f":  # too wide for QuantizeLinear
            step = record.quantization.scale.item()
            value = b.op("Mul", b.op("Round", b.op("Div", value, step)), step)
        elif not own and dtype_of(value) != dtype:
            if dtype.kind not in "iu" or dtype_of(value).kind not in "iu":
                raise UnsupportedError(f"it gives {dtype_of(value)}, which the file holds as {dtype}")
            value = b.cast(value, dtype)
        x = Tensor(value, x.order, own)
        if name:  # what no operator reads is dropped, unless it becomes an output
            self.named[record] = self._alias(b.read(x), name)
        self.claimed.add(value)
        return x


def _tensors(results: Result | Sequence[Result]) -> list[Tensor]:
    listed = [results] if isinstance(results, Tensor | ir.Value) else results
    return [each if isinstance(each, Tensor) else Tensor.of(each) for each in listed]


def _as_constant(record: TensorRecord, x: Tensor) -> Tensor:
    if (own := _checked(record, weights=True)) is None:
        return x if x.dtype == record.type else Tensor.of(x.real().astype(record.type))
    if own.matches(x.quantization) or x.dtype.kind != "f":
        return replace(x, quantization=x.quantization or own, is_dequantized=False)
    steps = x.real() / along(own.scale, own.axis, x.rank)
    steps = np.trunc(steps + np.copysign(0.5, steps)) + along(own.zero_point, own.axis, x.rank)
    limits = np.iinfo(record.type)
    return Tensor.of(np.asarray(steps.clip(limits.min, limits.max)).astype(record.type), own)


def _checked(record: TensorRecord, *, weights: bool = False) -> Quantization | None:
    """Its quantization, if that is valid. Wider integers that are no weights are sizes and indices."""
    own, narrow = record.quantization, record.type in ("int4", "int8", "uint8", "int16")
    if own is None or not (narrow or weights):
        return None
    limits = np.iinfo(record.type.replace("int4", "int8"))
    by_channel = weights and record.shape[own.axis : own.axis + 1] == own.scale.shape and own.axis >= 0
    if (
        not (own.scale.size == 1 or by_channel)
        or not ((own.scale >= 0) & np.isfinite(own.scale)).all()
        or not limits.min <= own.zero_point.min() <= own.zero_point.max() <= limits.max
    ):
        raise ValueError(f"the scales or zero points of {record.name!r} do not fit it")
    return own


def _is_true(condition: Held) -> bool:
    if not isinstance(condition, Tensor) or not condition.is_constant:
        raise UnsupportedError("its condition depends on the data")
    return bool(condition.stored().item())


def _unknown(op: OperatorRecord) -> str:
    if not op.is_custom:
        return "a builtin that is not read"
    return "an operator of TensorFlow itself" if op.code.startswith("Flex") else "an unknown custom operator"
