"""Running a model, or a few of its nodes, in ONNX Runtime."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import onnx
import onnx_ir as ir

from bittrue.engines.base import Tensors
from bittrue.errors import BittrueError
from bittrue.graph.session import open_session
from bittrue.quantizer.layers import name_of

Run = Callable[[Tensors], Tensors]


def open_model(model: ir.Model, names: Iterable[str], threads: int) -> Run:
    """A function from the model's feeds to the tensors called `names`."""
    proto = ir.to_proto(model)
    del proto.graph.output[:]
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in dict.fromkeys(names))
    return _open(proto, threads)


def open_nodes(model: ir.Model, nodes: Sequence[ir.Node], outputs: Sequence[ir.Value], threads: int) -> Run:
    """A function from what `nodes` read, in any shape, to `outputs`."""
    written = {value for node in nodes for value in node.outputs}
    read = dict.fromkeys(v for node in nodes for v in node.inputs if v is not None and v not in written)
    graph = onnx.helper.make_graph(
        [ir.to_proto(node) for node in nodes],
        "part",
        [
            onnx.helper.make_tensor_value_info(name_of(v), int(v.dtype or 0), None)
            for v in read
            if v.const_value is None
        ],
        [onnx.ValueInfoProto(name=value.name) for value in outputs],
        [
            onnx.numpy_helper.from_array(v.const_value.numpy(), v.name)
            for v in read
            if v.const_value is not None
        ],
    )
    opsets = [onnx.helper.make_opsetid(*entry) for entry in model.opset_imports.items()]
    return _open(onnx.helper.make_model(graph, opset_imports=opsets, ir_version=model.ir_version), threads)


def _open(proto: onnx.ModelProto, threads: int) -> Run:
    session = open_session(proto, "simulated", threads)
    inputs, outputs = [i.name for i in session.get_inputs()], [o.name for o in session.get_outputs()]

    def run(feeds: Tensors) -> Tensors:
        given = {name: feeds[name] for name in inputs}
        try:
            results = session.run(outputs, given)
        except Exception as error:  # its exceptions share no other base
            raise BittrueError(f"onnxruntime could not run the model: {error}") from error
        return dict(zip(outputs, map(np.asarray, results), strict=True))

    return run
