"""Every operator on the emulated boards. Its name leaves it to .ci/microcontrollers."""

import boards
import pytest
from operators_together import everything


@pytest.mark.parametrize("cpu", ["cortex-m4", "cortex-m55"])
def test_every_operator_gives_its_bytes(cpu, tmp_path):
    model = boards.Embedded(everything(), tmp_path).build(cpu, "-Os")
    frames = model.noise(2)
    assert model.run(frames) == model.simulated(frames)
