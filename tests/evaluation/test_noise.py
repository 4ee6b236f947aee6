import math

import pytest

from bittrue.core.metrics import sqnr


@pytest.mark.parametrize(
    ("signal", "noise", "wanted"),
    [
        (100, 1, 20),
        (1e300, 1e-300, 6000),
        (0, 0, math.inf),
        (0, 1, -math.inf),
        (1, math.inf, -math.inf),
        (1, math.nan, -math.inf),
    ],
)
def test_sqnr_worked_out_by_hand(signal, noise, wanted):
    assert sqnr(signal, noise) == pytest.approx(wanted)
    assert sqnr(signal, noise, limit=10) == math.copysign(10, wanted)
