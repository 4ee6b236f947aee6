import re

import conformance
import onnx

from bittrue import compiler


def test_no_case_is_wrong_and_the_page_is_current():
    outcomes, wrong = conformance.survey()
    assert not wrong
    written = conformance.PAGE.read_text()
    advice = "run `python tests/conformance.py`"
    assert set(re.findall(r"^\| (\w+) \| \d", written, re.MULTILINE)) == set(compiler.OPERATORS), advice
    if f"onnx {onnx.__version__}:" in written:  # other releases have other cases
        assert written == conformance.page(outcomes), advice
