import re

import conformance
import onnx

from bittrue import compiler

ADVICE = "run `python tests/conformance.py`"
# The gaps that are meant. A case that is refused for any other reason is a fault.
GAPS = (
    "a port's type is not supported", "a tensor is empty", "sequences and optionals", "not a tensor of",
    "computes on integers", "has the type", "not valid in opset 21", "training mode",
    "its last, dilated window", "window has 3 axes", "its output is not supported", "crops a whole axis",
    "differs from the original", "has a reduction",
    "its reduction is not",  # ScatterND's mean, which came after opset 21
)  # fmt: skip


def test_the_conformance_cases():
    outcomes, wrong = conformance.survey()
    assert not wrong

    # A refusal is not wrong, so refusing too much needs its own check, which a new page does not move.
    unpassed = {name for name, results in outcomes.items() if results and None not in results}
    assert unpassed <= {"CumSum"}  # its cases are all float64 or int32: see test_sums.py
    reasons = {conformance.gist(result) for results in outcomes.values() for result in results if result}
    assert [reason for reason in reasons if not any(gap in reason for gap in GAPS)] == []
    results = [result for each in outcomes.values() for result in each]
    assert results.count(None) > max(2 * len(results) // 3, 400)

    written = conformance.PAGE.read_text()
    assert set(re.findall(r"^\| (\w+) \| \d", written, re.MULTILINE)) == set(compiler.OPERATORS), ADVICE
    if f"onnx {onnx.__version__}:" in written:  # other releases have other cases
        assert written == conformance.page(outcomes), ADVICE
