"""The rule for every operator that has a formula in the table of traits."""

import onnx_ir as ir

from bittrue.compiler.formula import read
from bittrue.compiler.lowering.builder import Builder, UnsupportedError, dtype_of
from bittrue.graph import edit
from bittrue.graph.traits import expression_of, traits_of
from bittrue.program import View


def elementwise(b: Builder, node: ir.Node) -> View:
    out, exact = node.outputs[0], traits_of(node).exact
    for dtype in map(dtype_of, filter(None, node.inputs) if exact else [out]):
        if dtype.kind in "iu" and not (exact and dtype.itemsize <= 2):
            raise UnsupportedError(f"it computes on {dtype}, and activations are float or quantized")
    expression = expression_of(node, lambda value: read(b.view(value)))
    return b.compute(expression, edit.dims(out), out.name, dtype=dtype_of(out))
