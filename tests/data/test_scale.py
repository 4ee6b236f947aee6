"""Samples on another scale than the calibrated one."""

import numpy as np
import pytest
import tiny

import bittrue


@pytest.mark.parametrize("precision", ["int8", "int16"])
@pytest.mark.parametrize("command", ["run", "predict", "evaluate"])
def test_every_command_tells_of_pixels_where_fractions_belong(tmp_path, command, precision):
    t = tiny.make(tmp_path, count=20)
    pixels = np.float32(t.pixels).transpose(0, 3, 1, 2)
    artifact = bittrue.compile(t.model, calibration=pixels / 255, precision=precision, effort="fast")
    options = {"labels": t.labels, "diagnose": False} if command == "evaluate" else {}
    for data, count in [(pixels, 1), (pixels / 255, 0)]:
        warnings = getattr(bittrue, command)(artifact, data, **options).warnings
        assert sum("was calibrated for" in warning for warning in warnings) == count
