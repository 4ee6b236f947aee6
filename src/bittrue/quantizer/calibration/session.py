"""Running a model, or a few of its nodes, in ONNX Runtime."""

import math
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import NDArray
from onnx_ir.passes.common import RemoveUnusedNodesPass

from bittrue.core.errors import BittrueError
from bittrue.core.state import stored_pairs
from bittrue.data import Dataset
from bittrue.engines.base import Tensors
from bittrue.graph.edit import dims, nbytes
from bittrue.graph.session import make_inputs, open_session
from bittrue.inference.padding import Padding
from bittrue.inference.sampling import ReferenceState, Samples
from bittrue.quantizer.layers import name_of

COPIED_BYTES = 3 << 26  # of weights that a session may copy and pack. Larger ones are read in place.


class Session:
    """Each inference has one thread, since the order of a float sum follows their number."""

    def __init__(self, proto: onnx.ModelProto, threads: int, weights: Tensors) -> None:
        try:
            self._session, self._threads = open_session(proto, "simulated"), threads
        except BittrueError as error:
            raise _refusal(str(error)) from error
        self._weights = weights
        self._inputs = [port.name for port in self._session.get_inputs() if port.name not in weights]
        self._outputs = [port.name for port in self._session.get_outputs()]

    def __call__(self, feeds: Tensors) -> Tensors:
        given = {name: feeds[name] for name in self._inputs} | self._weights
        try:
            results = self._session.run(self._outputs, given)
        except Exception as error:  # its exceptions share no other base
            raise _refusal(f"onnxruntime could not run the model: {error}") from error
        return dict(zip(self._outputs, map(np.asarray, results), strict=True))

    def run(self, samples: Samples, **constants: NDArray[Any]) -> Iterator[tuple[Tensors, Padding]]:
        """Each batch's results. `constants` are further feeds, the same for all."""
        steps = samples.run(lambda feeds: self(feeds | constants), self._threads)
        return ((step.outputs, Padding(step)) for step in steps)

    def map(self, feeds: Iterable[Tensors]) -> list[Tensors]:
        if self._threads == 1:
            return list(map(self, feeds))
        with ThreadPoolExecutor(self._threads) as pool:
            return list(pool.map(self, feeds))


def _refusal(cause: str) -> BittrueError:
    return BittrueError(
        f"{' '.join(cause.split()).rstrip('.')}. Measuring on samples needs ONNX Runtime. "
        "Use --precision fp32 or bf16, without --calib."
    )


def open_model(model: ir.Model, names: Iterable[str], threads: int) -> Session:
    """A function from the model's feeds to the tensors called `names`, and to any state."""
    names, model = dict.fromkeys([*names, *stored_pairs(model.metadata_props)]), model.clone()
    values = ir.convenience.create_value_mapping(model.graph)
    model.graph.outputs[:] = [values[name] for name in names]
    RemoveUnusedNodesPass()(model)  # ONNX Runtime would run them
    weights = sorted((v for graph in model.graphs() for v in graph.initializers.values()), key=_copied_bytes)
    copied = np.searchsorted(np.cumsum(list(map(_copied_bytes, weights))), COPIED_BYTES)
    fed = make_inputs(model.graph, weights[copied:])
    proto = ir.to_proto(model)
    del proto.graph.output[:]
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return Session(proto, threads, fed)


def _copied_bytes(weights: ir.Value) -> int:
    """A session keeps narrower types as float32 too."""
    return nbytes(weights) + 4 * math.prod(dims(weights)) * (weights.dtype != ir.DataType.FLOAT)


def float_state(model: ir.Model, dataset: Dataset) -> ReferenceState | None:
    if not (pairs := stored_pairs(model.metadata_props)):
        return None
    ports = [value for value in model.graph.inputs if value.name in pairs.values()]
    zero = {name_of(v): np.zeros(dims(v), v.dtype.numpy()) for v in ports if v.dtype}
    return ReferenceState(open_model(model, (), 1), pairs, zero, dataset)


def open_nodes(
    model: ir.Model, nodes: Sequence[ir.Node], outputs: Sequence[ir.Value], threads: int
) -> Session:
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
    proto = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=model.ir_version)
    return Session(proto, threads, {})
