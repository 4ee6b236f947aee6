"""The artifacts of format versions 2 to 4, each with the inputs and outputs of a few runs in a row."""

from pathlib import Path

import numpy as np

FILES = sorted(Path(__file__).parent.glob("v[234]/*.btm"))


def differences(path, runner):
    """The outputs that a new runner of that file gives with other bytes than were kept."""
    runs = {}
    for key, values in np.load(path.with_suffix(".npz")).items():
        number, name = key.split("/", 1)
        runs.setdefault(number, {})[name] = values
    found = []
    for number, expected in runs.items():
        actual = runner.run({info.name: expected.pop(info.name) for info in runner.inputs})
        assert {n: x.shape for n, x in actual.items()} == {n: x.shape for n, x in expected.items()}
        found += [f"{number}/{n}" for n, x in expected.items() if actual[n].tobytes() != x.tobytes()]
    return found
