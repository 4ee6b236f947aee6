"""Bias correction looks at the image, and not at the bars of its letterbox."""

from dataclasses import replace

import graphs
import numpy as np
import pytest
from quantized import outputs, quantize

from bittrue.quantizer import pipeline


@pytest.mark.parametrize("inside", [np.s_[..., :8, :], np.s_[..., 12:20]], ids=["top", "centred"])
def test_the_rounding_of_the_bars_does_not_shift_the_image(monkeypatch, inside):
    def corrected(start, comparator):
        return replace(start, method=type(start.method)(correct=True)), []

    monkeypatch.setattr(pipeline, "tune", corrected)
    model = graphs.parse(
        "(float[1,1,32,32] x) => (float[] y) { y = Conv(x, w) }", w=np.ones((1, 1, 1, 1), "f")
    )
    data = np.full((20, 1, 32, 32), 114.4, np.float32)  # 0.4 off the grid, whose step is 1
    data[inside] = np.random.default_rng(0).integers(0, 256, data[inside].shape)
    errors = outputs(quantize(model, data).model, data) - data
    assert np.abs(errors[inside]).max() < 0.01
