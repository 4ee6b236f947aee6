"""Checks an installed bittrue or bittrue-runner, with nothing else but NumPy.

    python tests/device/installed.py [FOLDER]

Released artifacts must give their bytes. With a folder from runtime/tests/artifacts.py, it also prints what a
stream and several lengths give, to compare between installations.
"""

import importlib.util
import sys
from pathlib import Path

import numpy as np

import bittrue

V1 = Path(__file__).parents[1] / "compatibility" / "v1"


def released():
    for precision in ("int8", "int16", "bf16", "fp32"):
        actual = bittrue.Runner(V1 / f"{precision}.btm", threads=2).run({"image": np.load(V1 / "image.npy")})
        for name, expected in np.load(V1 / f"{precision}.npz").items():
            assert actual[name].tobytes() == expected.tobytes(), (precision, name)


def stream(folder):
    runner, frame = bittrue.Runner(folder / "stream.btm"), {"x": np.arange(7, dtype=np.float32)[None] / 8}
    first, other = runner.run(frame)["y"].tobytes(), runner.clone()
    other.restore_state(runner.read_state())
    second = runner.run(frame)["y"].tobytes()
    assert first != second == other.run(frame)["y"].tobytes()
    print(first.hex(), second.hex())


def lengths(folder):
    runner = bittrue.Runner(folder / "plans.btm")
    for length in runner.dims[0].values:
        result = runner.run({"ids": np.arange(2 * length, dtype=np.int32).reshape(2, -1) % 5})["y"]
        assert result.shape == (2, length, 8)
        print(result.tobytes().hex())


def the_rest_says_how_to_get_it():
    for attempt in (
        lambda: bittrue.compile,
        lambda: bittrue.Runner(V1 / "int8.btm", "simulator"),
        lambda: bittrue.Runner("model.onnx", "native"),
    ):
        try:
            attempt()
        except bittrue.BittrueError as error:
            assert "pip install" in str(error), error
        else:
            raise AssertionError("the runner alone cannot do this")


if __name__ == "__main__":
    assert bittrue.__version__
    released()
    for folder in map(Path, sys.argv[1:]):
        stream(folder)
        lengths(folder)
    if not importlib.util.find_spec("bittrue.cli"):
        the_rest_says_how_to_get_it()
