"""Running a model, or a few of its nodes, in ONNX Runtime."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from bittrue.core.errors import BittrueError
from bittrue.engines.base import Tensors
from bittrue.graph.session import open_session
from bittrue.quantizer.layers import name_of

AHEAD_BYTES = 1 << 28  # of results that wait to be used


class Run:
    """A session. Each inference has one thread, since the order of a float sum follows their number."""

    def __init__(self, proto: onnx.ModelProto, threads: int) -> None:
        try:
            self._session, self._threads = open_session(proto, "simulated"), threads
        except BittrueError as error:
            raise _refusal(str(error)) from error
        self._inputs = [port.name for port in self._session.get_inputs()]
        self._outputs = [port.name for port in self._session.get_outputs()]

    def __call__(self, feeds: Tensors) -> Tensors:
        given = {name: feeds[name] for name in self._inputs}
        try:
            results = self._session.run(self._outputs, given)
        except Exception as error:  # its exceptions share no other base
            raise _refusal(f"onnxruntime could not run the model: {error}") from error
        return dict(zip(self._outputs, map(np.asarray, results), strict=True))

    def each(self, samples: Iterable[Tensors]) -> Iterator[Tensors]:
        """The results in order, with several samples running side by side."""
        running: deque[Future[Tensors]] = deque()
        ahead = 0
        with ThreadPoolExecutor(self._threads) as pool:
            for feeds in samples:
                running.append(pool.submit(self, feeds))
                while len(running) > ahead:
                    results = running.popleft().result()
                    size = sum(x.nbytes for x in results.values())
                    ahead = min(self._threads - 1, AHEAD_BYTES // (size or 1))
                    yield results
            while running:
                yield running.popleft().result()


def _refusal(cause: str) -> BittrueError:
    return BittrueError(
        f"{' '.join(cause.split()).rstrip('.')}. Measuring on samples needs ONNX Runtime. "
        "Use --precision fp32 or bf16, without --calib."
    )


def open_model(model: ir.Model, names: Iterable[str], threads: int) -> Run:
    """A function from the model's feeds to the tensors called `names`."""
    names, model = dict.fromkeys(names), model.clone()
    values = ir.convenience.create_value_mapping(model.graph)
    model.graph.outputs[:] = [values[name] for name in names]
    proto = ir.to_proto(RemoveUnusedNodesPass()(model).model)  # ONNX Runtime would run them
    del proto.graph.output[:]
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return Run(proto, threads)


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
    return Run(onnx.helper.make_model(graph, opset_imports=opsets, ir_version=model.ir_version), threads)
