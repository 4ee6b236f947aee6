"""Every operator on the emulated boards. Its name leaves it to .ci/microcontrollers."""

import boards
import numpy as np
import pytest
from operators_together import everything


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return boards.Embedded(everything(), tmp_path_factory.mktemp("boards"), target="cortex-m4")


@pytest.mark.parametrize(
    ("cpu", "level", "clang"),
    [("cortex-m4", "-Os", False), ("cortex-m55", "-O2", False), ("cortex-m55", "-O2", True)],
)
def test_every_operator_gives_its_bytes(model, cpu, level, clang):
    usual, other = model.noise(2)
    # At -O2 both compilers would put these in Helium's vectors, which flush them.
    subnormal = {name: x * np.float32(1e-39) if x.dtype.kind == "f" else x for name, x in other.items()}
    frames = [usual, subnormal]
    assert model.build(cpu, level, clang=clang).run(frames) == model.simulated(frames)
    if (cpu, level) == ("cortex-m4", "-Os"):  # the build that `embed` measured
        assert model.stack <= model.result.stack_bytes
    code = boards.call("arm-none-eabi-objdump", "-d", "-marmv8.1-m.main", model.folder / "model.o")
    assert {"cortex-m4": "sxtb16", "cortex-m55": "vmlava.s8"}[cpu] in code  # and not the plain loops
