"""The loop and the error sums, against plain NumPy."""

import numpy as np
import pytest

from bittrue import TensorInfo
from bittrue.core.metrics import ErrorStats
from bittrue.data import open_dataset, open_samples
from bittrue.inference import Function, batches, infer, loop

FLOAT = np.dtype(np.float32)


def streams_of(*lengths):
    arrays = [np.arange(1, n + 1, dtype=FLOAT).reshape(n, 1, 1) for n in lengths]
    return arrays, open_samples(arrays, [TensorInfo("x", (1, 1), FLOAT)], stateful=True)


def summing(threads, initial=lambda row: {"s": np.zeros((1, 1), FLOAT)}):
    return Function(lambda feeds: {"y": feeds["x"] + feeds["s"]}, threads, {"y": "s"}, initial)


@pytest.mark.parametrize("threads", [1, 3])
def test_a_short_batch_is_filled_and_its_copies_are_dropped(threads):
    x = np.arange(22, dtype=FLOAT).reshape(11, 2)
    dataset = open_dataset(x, [TensorInfo("x", (3, 2), FLOAT)])
    steps = list(infer(Function(lambda feeds: {"y": 2 * feeds["x"]}, threads), dataset))
    assert np.array_equal(np.concatenate([each["y"] for step in steps for each in step.by_sample()]), 2 * x)
    assert np.array_equal(steps[-1].feeds["x"], x[[9, 10, 10]])
    assert [list(batch.rows) for batch in batches(dataset, [7, 2, 5, 0])] == [[7, 2, 5], [0]]


@pytest.mark.parametrize("held", [loop.HELD_BYTES, 100_000])
def test_each_stream_carries_its_own_state_however_the_work_is_spread(held, monkeypatch):
    monkeypatch.setattr(loop, "HELD_BYTES", held)
    arrays, dataset = streams_of(3, 40, 1, 5, 30, 2)
    found = [step.outputs["y"].item() for step in infer(summing(3), dataset)]
    assert found == np.concatenate([x.cumsum() for x in arrays]).tolist()


def test_a_run_of_frames_starts_from_the_given_state():
    _, dataset = streams_of(5, 5)
    model = summing(2, lambda row: {"s": np.full((1, 1), 100 * row, FLOAT)})
    steps = list(infer(model, dataset, [1, 3, 4, 5, 6]))
    assert [step.feeds["s"].item() for step in steps] == [100, 300, 304, 500, 501]


def test_a_long_stream_runs_only_as_its_results_are_taken(monkeypatch):
    monkeypatch.setattr(loop, "HELD_BYTES", 100_000)
    calls, (_, dataset) = [], streams_of(1, 500)
    steps = infer(Function(lambda feeds: calls.append(1) or feeds, 4), dataset)
    for _ in range(10):
        next(steps)
    assert len(calls) == 10


def test_error_sums_match_numpy_for_each_sample():
    expected, noise = np.random.default_rng(0).standard_normal((2, 3, 50_000))
    stats = ErrorStats()
    signals, noises = stats.add(expected + noise, expected, samples=3)
    assert np.allclose(signals, (expected**2).sum(1)) and np.allclose(noises, (noise**2).sum(1))
    assert np.allclose([stats.noise, stats.max_error], [(noise**2).sum(), abs(noise).max()])


@pytest.mark.parametrize(
    ("actual", "expected", "noise", "where_finite"),
    [(np.nan, np.nan, 1, 1), (np.inf, np.inf, 1, 1), (0, np.inf, np.inf, 1), (np.nan, 0, np.inf, np.inf)],
)
def test_nan_and_infinity_are_errors_unless_both_sides_have_them(actual, expected, noise, where_finite):
    for stats, wanted in ((ErrorStats(), noise), (ErrorStats(where_finite=True), where_finite)):
        stats.add(np.array([3, actual]), np.array([2, expected]))
        assert (stats.signal, stats.noise) == (4, wanted)
