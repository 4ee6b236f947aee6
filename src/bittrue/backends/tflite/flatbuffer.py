"""Operators and tensors as the bytes of a .tflite file."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bittrue.backends.tflite.tensors import Operator, Tensor
from bittrue.core.tflite.file import parse
from bittrue.core.tflite.operators import BUILTINS
from bittrue.engines.vendor import import_extra

ALIGNMENT = 16  # of constants: TFLite Micro's kernels and Ethos-U read them in place
_SCHEMA_VERSION = 3
_OLD_CODES = 127  # what the schema's first field for an operator's code can hold


def serialize(
    operators: Sequence[Operator],
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor],
    metadata: Mapping[str, str],
) -> bytes:
    schema = import_extra("ai_edge_litert.schema_py_generated", "litert")
    builder = import_extra("flatbuffers", "litert").Builder()
    buffers = [schema.BufferT()]  # the first stands for no data

    class AlignedBuffer(schema.BufferT):  # type: ignore[misc,name-defined]
        def Pack(self, builder: Any) -> Any:
            builder.Prep(ALIGNMENT, len(self.data))
            return super().Pack(builder)

    def table(kind: str, **fields: Any) -> Any:
        return _filled(getattr(schema, f"{kind}T")(), fields)

    def buffer(data: NDArray[Any] | None) -> int:
        if data is None:
            return 0
        content = np.frombuffer(data.astype(data.dtype.newbyteorder("<")).tobytes(), np.uint8)
        buffers.append(_filled(AlignedBuffer(), {"data": content}))
        return len(buffers) - 1

    def quantization(tensor: Tensor) -> Any:
        if own := tensor.quantization:
            return table("QuantizationParameters", scale=[own.scale], zeroPoint=[own.zero_point])
        if tensor.scales is None:
            return None
        scale, zeros = tensor.scales.tolist(), [0] * len(tensor.scales)
        return table("QuantizationParameters", scale=scale, zeroPoint=zeros, quantizedDimension=tensor.axis)

    used = [*inputs, *outputs, *(tensor for op in operators for tensor in (*op.inputs, *op.outputs))]
    index = {tensor: at for at, tensor in enumerate(dict.fromkeys(used))}
    names = _unique([tensor.name for tensor in index])
    tensors = [
        table(
            "Tensor",
            name=name,
            shape=list(tensor.shape),
            type=getattr(schema.TensorType, tensor.dtype.name.upper()),
            buffer=buffer(tensor.data),
            quantization=quantization(tensor),
            hasRank=True,
        )
        for tensor, name in zip(index, names, strict=True)
    ]
    codes = list(dict.fromkeys((op.code, _version(op)) for op in operators))
    steps = []
    for op in operators:
        step = table("Operator", opcodeIndex=codes.index((op.code, _version(op))))
        step.inputs, step.outputs = ([index[tensor] for tensor in side] for side in (op.inputs, op.outputs))
        if (kind := BUILTINS[op.code].options) and op.code != "RESHAPE":  # whose shape is an input
            step.builtinOptionsType = getattr(schema.BuiltinOptions, f"{kind}Options")
            step.builtinOptions = table(f"{kind}Options", **op.options)
        steps.append(step)
    sides = {"inputs": inputs, "outputs": outputs}
    ports = {side: [index[tensor] for tensor in own] for side, own in sides.items()}
    signature = {
        side: [table("TensorMap", name=tensor.name, tensorIndex=index[tensor]) for tensor in own]
        for side, own in sides.items()
    }
    model = table(
        "Model",
        version=_SCHEMA_VERSION,
        description="bittrue",
        operatorCodes=[
            table(
                "OperatorCode",
                builtinCode=(number := getattr(schema.BuiltinOperator, code)),
                deprecatedBuiltinCode=min(number, _OLD_CODES),
                version=version,
            )
            for code, version in codes
        ],
        subgraphs=[table("SubGraph", name="main", tensors=tensors, operators=steps, **ports)],
        signatureDefs=[table("SignatureDef", signatureKey="serving_default", **signature)],
        metadata=[
            table("Metadata", name=name, buffer=buffer(np.frombuffer(text.encode(), np.uint8)))
            for name, text in metadata.items()
            if text
        ],
        buffers=buffers,
    )
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


class ListedOperator(NamedTuple):
    code: str  # a builtin's name, or a custom operator's
    result: str
    in_float: bool  # it reads or writes float32


def listed_operators(content: bytes) -> list[ListedOperator]:
    """Those of a file's main graph."""
    return [
        ListedOperator(
            op.code, op.outputs[0].name, any(x and x.type == "float32" for x in (*op.inputs, *op.outputs))
        )
        for op in parse(content).subgraphs[0].operators
    ]


def _filled(record: Any, fields: Mapping[str, Any]) -> Any:
    for name, value in fields.items():
        assert hasattr(record, name), name
        setattr(record, name, value)
    return record


def _version(op: Operator) -> int:
    bits = max(t.quantization.bits if t.quantization else 0 for t in (*op.inputs, *op.outputs))
    return {8: BUILTINS[op.code].int8, 16: BUILTINS[op.code].int16}.get(bits, 1)


def _unique(names: Sequence[str]) -> list[str]:
    """The first to have a name keeps it."""
    taken, counts, result = set(names), dict.fromkeys(names, 0), []
    for name in names:
        own = name
        while counts[name] and own in taken:
            own, counts[name] = f"{name}:{counts[name]}", counts[name] + 1
        counts[name] = counts[name] or 1
        taken.add(own)
        result.append(own)
    return result
