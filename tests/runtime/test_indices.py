"""An index out of range is the same error everywhere, and leaves the runner usable."""

import subprocess

import numpy as np
import pytest
from programs import artifact_of, port

from bittrue import BittrueError, Runner
from bittrue.program import constant
from bittrue.program.ops import Gather

TABLE = np.random.default_rng(0).integers(0, 256, (1, 100, 64), np.uint8)
COUNT = 1000  # enough for threads to share
GOOD = np.arange(COUNT) % 200 - 100


def embedding(dtype=np.int64):
    out = port("y", (1, COUNT, 64), np.uint8)
    return artifact_of(Gather("embed", out, constant(TABLE), port("ids", (COUNT,), dtype)))


def with_fault(index):
    """The first of two faults is the one to name, whichever thread would meet it."""
    return np.concatenate([GOOD[:400], [index], GOOD[401:-1], [777]])


def message(index):
    return f"layer embed: index {index} is outside its axis of size 100. Give indices from -100 to 99."


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("where", ["simulator", "one thread", "three threads", "device"])
def test_from_python(where, dtype, build):
    options = {
        "simulator": {"engine": "simulator"},
        "one thread": {},
        "three threads": {"threads": 3},
        "device": {"via": str(build / "bittrue-run"), "threads": 2},
    }[where]
    limits = np.iinfo(dtype)
    with Runner(embedding(dtype), **options) as runner:
        for index in (100, -101, limits.max, limits.min, limits.max // 2 + 1):
            with pytest.raises(BittrueError, match=message(index)):
                runner.run({"ids": with_fault(index).astype(dtype)})
            np.testing.assert_array_equal(runner.run({"ids": GOOD.astype(dtype)})["y"], TABLE[:, GOOD])


def test_the_c_program_writes_nothing(build, tmp_path):
    embedding().save(tmp_path / "model.btm")
    with_fault(100).tofile(tmp_path / "ids")
    command = [build / "bittrue-run", "model.btm", "--input=ids", "--output=y", "--dump=all.npz"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (2, f"error: {message(100)}\n")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["ids", "model.btm"]
