"""Runs ONNX's node conformance cases. `python tests/conformance.py` writes docs/reference/operators.md."""

import logging
import re
import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.case import node as node_cases

import bittrue
from bittrue import compiler
from bittrue.graph.edit import OPSET

PAGE = Path(__file__).parent.parent / "docs/reference/operators.md"
HEADER = """\
# Operators

<!-- Written by `python tests/conformance.py`. Do not edit. -->

These ONNX operators compile. On the node conformance cases of onnx {version}:
**{passed} pass, {refused} are refused with a reason, and none gives a wrong answer.**

A case passes if the runtime gives the simulator's bytes, within the case's tolerance (at least 1e-6, and
two steps of a 16-bit float). Every input but the first is a constant, as weights are. Each case runs again
with all its float inputs variable, and must not be wrong then either.

An operator marked * is rewritten into others during [import](import.md), which also takes some of ONNX
Runtime's contrib operators. Any other standard operator folds away if its inputs are constants or shapes.
A port, which is a model's input or output, may be float32, float16, bfloat16, int32, int64, or an integer
of 8 or 16 bits. Bools work only inside a model.

- **RNN, GRU and LSTM** take every attribute and optional input, with constant weights. As in ONNX Runtime,
  `clip` spares an LSTM's cell state, and a sequence of length 0 ends in zeros.
- **STFT** also takes a signal of two axes, as PyTorch exports it.
- **ScatterND and ScatterElements** keep the last of several updates to one place.
- **RoiAlign**'s max is that of ONNX Runtime: the greatest of the weighted pixels, and not of the samples.

| Operator | Pass | Refused | Why |
|---|--:|--:|---|
"""


def collect():
    """The cases of one node each, by operator."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = node_cases.collect_testcases()
    by_operator = defaultdict(list)
    for case in cases:
        nodes = case.model.graph.node
        if len(nodes) == 1 and nodes[0].input and not nodes[0].domain and "expanded" not in case.name:
            by_operator[nodes[0].op_type].append(case)
    return by_operator


def _array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def _bools_as_floats(model, feeds):
    """Ports cannot be bools, so Casts stand between them and the node."""
    graph, kinds = model.graph, onnx.TensorProto
    for port in (*graph.input, *graph.output):
        if port.type.tensor_type.elem_type == kinds.BOOL and (port.name in feeds or port in graph.output):
            inner, outer = port.name, f"{port.name}.float"
            port.name, port.type.tensor_type.elem_type = outer, kinds.FLOAT
            model.opset_import[0].version = max(model.opset_import[0].version, 7)
            if inner in feeds:
                feeds[outer] = np.float32(feeds.pop(inner))
                graph.node.insert(0, onnx.helper.make_node("Cast", [outer], [inner], to=kinds.BOOL))
            else:
                graph.node.append(onnx.helper.make_node("Cast", [inner], [outer], to=kinds.FLOAT))


def run(case, *, live_floats=False):
    """Return None if the case passes, or why it is refused. Raise if the answer is wrong."""
    inputs, expected = ([_array(value) for value in values] for values in case.data_sets[0])
    if not all(isinstance(value, np.ndarray | np.generic) for value in (*inputs, *expected)):
        return "sequences and optionals are not tensors"
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    feeds = {}
    for port, value in zip(case.model.graph.input, inputs, strict=True):
        if not feeds or (live_floats and value.dtype == np.float32):
            feeds[port.name] = value
        else:
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), port.name))
    if live_floats and len(feeds) == 1:
        return None
    if any(0 in value.shape for value in feeds.values()):
        return "an input is empty"
    _bools_as_floats(model, feeds)
    try:
        artifact = bittrue.compile(model)
    except bittrue.BittrueError as error:
        return str(error)
    native, simulated = (bittrue.Runner(artifact, engine).run(feeds) for engine in ("native", "simulator"))
    for port, want in zip(model.graph.output, expected, strict=True):
        got, want = native[port.name], np.float32(want) if want.dtype == bool else want
        assert got.tobytes() == simulated[port.name].tobytes(), "the runtime differs from the simulator"
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        if want.dtype.kind in "iub":
            np.testing.assert_array_equal(got, want)
        else:
            # The cases round 16-bit floats at other steps than we do.
            rtol = max(case.rtol, {"float16": 2**-9, "bfloat16": 2**-6}.get(want.dtype.name, 0))
            np.testing.assert_allclose(got.astype(float), want.astype(float), rtol, max(case.atol, 1e-6))
    return None


def survey():
    """Each listed operator's outcomes, and the cases with a wrong answer or a crash."""
    outcomes, wrong = {operator: [] for operator in compiler.OPERATORS}, {}
    for operator, cases in collect().items():
        results = []
        for case in cases:
            try:
                results.append(run(case))
                run(case, live_floats=True)
            except Exception as error:
                wrong[case.name] = error
        if operator in outcomes or None in results:
            outcomes[operator] = results
    return outcomes, wrong


def gist(message):
    """A refusal without its names, sizes and advice, so that like ones merge."""
    first, *rest = message.splitlines()
    if "which an input or output cannot have" in first:
        return "a port's type is not supported"
    if "no longer matches" in first:
        return "the import's result differs from the original in ONNX Runtime"
    if "empty" in first:
        return "a tensor is empty"
    if "is not valid for inputs" in first:
        return f"not valid in opset {OPSET}"
    if first.startswith("these nodes"):
        first = rest[0].partition("): ")[2]
    elif first.startswith("the model has operators"):
        first = "it needs " + rest[0].strip().rpartition(": ")[0]
    first = re.sub(r"^node '.*?' \(\w+\)", "it", first.split(". ")[0])
    return re.sub(r" '.*?'", "", re.sub(r"u?int\d+", "integers", first))


def page(outcomes):
    rows = []
    for operator, results in sorted(outcomes.items()):
        reasons = "; ".join(sorted({gist(result) for result in results if result}))
        mark = "" if operator in compiler.OPERATORS else "*"
        passed = results.count(None)
        rows.append(f"| {operator}{mark} | {passed} | {len(results) - passed} | {reasons} |\n")
    passed = sum(results.count(None) for results in outcomes.values())
    refused = sum(map(len, outcomes.values())) - passed
    return HEADER.format(version=onnx.__version__, passed=passed, refused=refused) + "".join(rows)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    outcomes, wrong = survey()
    for name, error in wrong.items():
        print(f"{name}: {error!r:.300}")
    if wrong:
        raise SystemExit(f"{len(wrong)} wrong answers: {PAGE.name} was left as it was")
    PAGE.write_text(page(outcomes))
