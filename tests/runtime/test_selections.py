"""Pick, Rank, Suppress and Find: the stated order, and the same bytes for any values."""

import numpy as np
import pytest
from programs import SPECIAL, artifact_of, port, random_port, random_values, same_everywhere

from bittrue import BittrueError, Runner
from bittrue.program import constant
from bittrue.program.ops import Find, Pick, Rank, Suppress

TYPES = [np.float32, np.uint8, np.int16, np.float16]
NAN, INF = np.nan, np.inf


def indices(*shape, slack=0):
    return port("y", shape, np.int64, slack=slack)


def suppressed(boxes, scores, overlap=0.5, threshold=None, centered=0):
    n = len(scores)
    views = port("boxes", (1, n, 4), np.float32), port("scores", (1, 1, n), np.float32)
    limits = (None if x is None else constant(x, np.float32) for x in (overlap, threshold))
    op = Suppress("nms", indices(1, 1, n), *views, *limits, centered)
    return same_everywhere(op, boxes=np.float32([boxes]), scores=np.float32([[scores]])).ravel().tolist()


def test_ties_go_to_the_lower_index_and_nan_counts_as_minus_infinity():
    x = np.float32([[NAN, -0.0, 1, -INF, 0.0, INF, 1, NAN, -1e-45]])
    for k in (1, 4, 7, 9):
        order = same_everywhere(Rank("rank", indices(1, k), port("x", x.shape, np.float32)), x=x)
        assert order.tolist() == [[5, 2, 6, 1, 4, 8, 0, 3, 7][:k]]


def test_both_of_suppression_s_limits_are_strict():
    boxes = [(0, 0, 2, 1), (1, 1, 0, 0), (5, 5, 6, 6)]  # the first two overlap by a half
    assert suppressed(boxes, [3, 3, 1], 0.5, 1) == [0, 1, -1]
    assert suppressed(boxes, [3, 3, 1], 0.49, 0.99) == [0, 2, -1]


def test_a_box_with_no_area_or_a_nan_overlaps_nothing():
    boxes = [(0, 0, 2, 2), (0, 0, NAN, 2), (NAN, 0, 2, 2), (1, 1, 1, 1), (0, 0, 2, 2)]
    assert suppressed(boxes, [5, 4, 3, 2, 1], 0) == [0, 1, 2, 3, -1]
    assert suppressed([(1, 1, 2, 2), (1, 1, -2, -2), (1, 1, 2, 2)], [3, 2, 1], 0, centered=1) == [0, 1, -1]


def test_a_nan_score_passes_no_threshold():
    boxes = [(0, 0, 1, 1), (2, 2, 3, 3)]
    assert suppressed(boxes, [NAN, -1], threshold=-INF) == [1, -1]
    assert suppressed(boxes, [NAN, -1]) == [1, 0]


def test_suppression_looks_past_any_number_of_repeats():
    boxes, scores = port("boxes", (1, 1500, 4), np.float32), port("scores", (1, 1, 1500), np.float32)
    op = Suppress("nms", indices(1, 1, 2), boxes, scores, constant(0.5, np.float32), None, 0)
    corners = np.float32([[(0, 0, 1, 1)] * 1499 + [(2, 2, 3, 3)]])
    assert same_everywhere(op, boxes=corners, scores=np.ones(scores.shape, np.float32)).tolist() == [
        [[0, 1499]]
    ]


@pytest.mark.parametrize("seed", range(12))
def test_any_values_give_the_simulator_s_bytes(seed):
    rng = np.random.default_rng(seed)
    n, dtype, slack = int(rng.choice([1, 7, 100, 1025, 2100])), TYPES[seed % 4], seed % 3
    k = int(rng.integers(1, min(n, 40) + 1))
    x = random_port(rng, "x", (n, 6), dtype, slack).transpose((1, 0))
    same_everywhere(Rank("rank", indices(6, k, slack=slack), x), x=random_values(rng, x, special=True))

    x = random_port(rng, "x", (2, n, 1), dtype)
    same_everywhere(Find("find", indices(3, 2 * n, slack=slack), x), x=random_values(rng, x, special=True))

    boxes = random_port(rng, "boxes", (2, 4, n), dtype, slack).transpose((0, 2, 1))
    scores = random_port(rng, "scores", (2, n, 3), TYPES[seed % 3]).transpose((0, 2, 1))
    overlap, threshold = (constant(rng.choice([*SPECIAL, *[0.1] * 20]), np.float32) for _ in range(2))
    out = indices(2, 3, k, slack=slack)
    op = Suppress("nms", out, boxes, scores, overlap, threshold if seed % 4 else None, seed % 2)
    same_everywhere(op, **{v.tensor.name: random_values(rng, v, special=True) for v in (boxes, scores)})

    x = random_port(rng, "x", (4, 5, 1, n), dtype, slack)
    lists = [port(name, (6, n), kind) for name, kind in (("i", np.int32), ("j", np.int64))]
    feeds = {v.tensor.name: rng.integers(-4, 4, v.shape).astype(v.dtype) for v in lists}
    op = Pick("pick", port("y", (6, n), dtype, slack=slack), x, lists)
    same_everywhere(op, x=random_values(rng, x, special=True), **feeds)


@pytest.mark.parametrize("engine", ["native", "simulator"])
@pytest.mark.parametrize("index", [3, -4, 2**63 - 1, -(2**63)])
def test_pick_refuses_an_index_outside_its_axis(engine, index):
    op = Pick(
        "pick",
        port("y", (2,), np.float32),
        constant(np.ones((3, 2)), np.float32),
        [port("i", (2,), np.int64)],
    )
    with pytest.raises(BittrueError, match=f"layer pick: index {index} is outside its axis of size 3"):
        Runner(artifact_of(op), engine).run({"i": np.array([0, index])})
