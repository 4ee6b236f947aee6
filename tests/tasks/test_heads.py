"""Each head on outputs that hold one box worked out by hand, in every layout and order."""

import numpy as np
import pytest

from bittrue.data.task_keys import TaskKeys
from bittrue.engines import TensorInfo
from bittrue.tasks.detection.boxes import Candidates, suppressed
from bittrue.tasks.detection.heads import HeadInfo, find_head
from bittrue.tasks.output_facts import MismatchError

SIZE, GRIDS = (96, 160), [(12, 20), (6, 10), (3, 5)]
CELLS = 240 + 60 + 15
ROW = 240 + 2 * 10 + 3  # stride 16, row 2, column 3
BOX = [40, 32, 72, 48]


def decoded(head, arrays, **keys):
    named = arrays if isinstance(arrays, dict) else {f"out{n}": array for n, array in enumerate(arrays)}
    outputs = {name: np.asarray(array) for name, array in named.items()}
    infos = [TensorInfo(name, array.shape, array.dtype) for name, array in outputs.items()]
    found = find_head(TaskKeys("detect", head, **keys), HeadInfo(infos, SIZE, {}), [outputs])(outputs)
    return [
        (c, round(float(s), 3), np.round(b, 2).tolist())
        for c, s, b in zip(found.classes, found.scores, found.boxes, strict=True)
    ]


def layouts(table, cuts):
    """The same rows as one output or several, with the columns last or first."""
    for parts in [table], np.hsplit(table, cuts)[::-1]:
        yield [part[None] for part in parts]
        yield [part.T[None] for part in parts]


def by_level(table, cuts):
    levels = np.vsplit(table, [240, 300])
    maps = [
        part.reshape(1, *grid, -1)
        for rows, grid in zip(levels, GRIDS, strict=True)
        for part in np.hsplit(rows, cuts)
    ]
    yield maps[::-1]
    yield [x.transpose(0, 3, 1, 2) for x in maps]
    yield [x.reshape(1, -1, x.shape[3]) for x in maps[1::2] + maps[::2]]


def rows(count, classes, box, objectness):
    table = np.zeros((count, 4 + objectness + classes), np.float32)
    table[ROW, :4], table[ROW, 4] = box, 0.5 * objectness
    table[ROW, -1] = 0.8 if objectness else 0.4
    return table


@pytest.mark.parametrize("classes", [1, 4, 15, 80])
def test_the_yolo_heads(classes):
    expected = [(classes - 1, 0.4, BOX)]
    raw = rows(CELLS, classes, [0.5, 0.5, np.log(2), 0], True)
    raw[0, 0] = -1
    for outputs in *layouts(raw, [4, 5]), *by_level(raw, []), *by_level(raw, [4]):
        if len(outputs) <= 3:
            assert decoded("yolox", outputs, columns=("score", "box") if classes == 4 else ()) == expected
    for box, units in ([56, 40, 32, 16], None), ([56 / 160, 40 / 96, 32 / 160, 16 / 96], "fractions"):
        for outputs in layouts(rows(3 * CELLS, classes, box, True), [4]):
            score = 0.5 if classes == 1 else 0.4  # the objectness alone
            assert decoded("yolov5", outputs, units=units) == [(classes - 1, score, BOX)]
    for outputs in layouts(rows(CELLS, classes, [56, 40, 32, 16], False), [4]):
        assert decoded("yolov8", outputs, columns=("score", "box") if classes == 4 else ()) == expected


@pytest.mark.parametrize(("classes", "bins"), [(1, 8), (32, 8), (80, 8), (32, 17), (8, 6)])
def test_gfl_tells_scores_from_bins(classes, bins):
    distances, scores = np.full((CELLS, 4, bins), -40, np.float32), np.zeros((CELLS, classes), np.float32)
    distances[..., :2] = 2  # half a cell, and at the sides a whole one
    distances[:, ::2, 0], scores[ROW, -1] = -40, 0.4
    softmax = np.exp(distances) / np.exp(distances).sum(axis=2, keepdims=True)
    for values, kind in (distances, None), (softmax, "probabilities"):
        table = np.hstack([scores, values.reshape(CELLS, -1)])
        for outputs in *by_level(table, [classes]), [x[None] for x in np.hsplit(table, [classes])]:
            # Where either could be the bins, the names tell.
            named = {
                f"{'cls' if x.max() == np.float32(0.4) or not x.any() else 'out'}{n}": x
                for n, x in enumerate(outputs)
            }
            assert decoded("gfl", named if classes in (8, 32) else outputs, bins=kind) == [
                (classes - 1, 0.4, BOX)
            ]


def test_scores_without_their_sigmoid_get_one():
    table = rows(CELLS, 3, [56, 40, 32, 16], False)
    table[:, 4:], table[ROW, 5] = -20, 0
    assert decoded("yolov8", [table.T[None]], values="logits") == [(1, 0.5, BOX)]


@pytest.mark.parametrize("capacity", [1, 4, 6, 10])
def test_listed_boxes_with_padding(capacity):
    table = np.zeros((capacity, 6), np.float32)
    table[0] = [*BOX, 0.4, 7]
    boxes, scores, classes = table[:, :4], table[:, 4], table[:, 5]
    stale = np.tile(table[:1], (capacity, 1))
    fractions = stale[None, :, [1, 0, 3, 2]] / np.float32([96, 160, 96, 160])
    forms = [
        [table[None]],
        [classes.astype(np.int64), scores, boxes],
        {"conf": scores[None], "a": boxes[None], "b": classes[None]},
        [np.int32([1]), stale[None, :, :4], stale[None, :, 4], stale[None, :, 5].astype(np.int32)],
        [fractions, stale[None, :, 5], stale[None, :, 4], np.float32([1])],
    ]
    for outputs in forms:
        assert decoded("boxes", outputs) == [(7, 0.4, BOX)]
    assert decoded("boxes", [table[None]], order="yxyx") == [(7, 0.4, [32, 40, 48, 72])]
    assert decoded("boxes", [boxes[:0], scores[:0], classes[:0].astype(int)]) == []


def test_a_head_that_does_not_fit_names_one_that_does():
    pixels, raw = rows(CELLS, 3, [56, 40, 32, 16], True), rows(CELLS, 3, [0.5, 0.5, -1, 0], True)
    for head, table, advice in [
        ("yolox", pixels[None], 'as pixels do. Try head = "yolov5"$'),
        ("yolov5", raw[None], 'negative.* Try head = "yolox"$'),
        ("gfl", pixels.T[None], 'Try head = "yolov8"$'),
        ("yolox", raw.reshape(1, 5, 63, 8), "Use this model's recipe"),
        ("yolox", raw[None, 1:], "315 at strides 8, 16 and 32"),
    ]:
        with pytest.raises(MismatchError, match=advice):
            decoded(head, [table])


def test_suppression_equals_a_plain_loop():
    random = np.random.default_rng(0)
    corners = random.uniform(0, 12, (400, 2))
    boxes = np.hstack([corners, corners + random.uniform(20, 30, (400, 2))])
    scores = random.integers(0, 20, (400, 3)) / 20  # with ties

    def iou(a, b):
        shared = np.prod(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0))
        return shared / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - shared)

    for limit in 0.3, 0.7:
        kept = []
        for row, c in sorted(np.argwhere(scores > 0).tolist(), key=lambda at: -scores[*at]):
            wanted = len(kept) < 100 or scores[row, c] >= 0.5
            if wanted and all(c != k or iou(boxes[row], boxes[r]) <= limit for r, k in kept):
                kept.append((row, c))
        found = suppressed(Candidates(boxes, scores), limit, 0.5)
        assert found.classes.tolist() == [c for _, c in kept]
        assert np.array_equal(found.boxes, boxes[[row for row, _ in kept]])


def test_the_queries_of_detr():
    boxes, logits = np.full((1, 100, 4), 0.5, np.float32), np.full((1, 100, 4), -30, np.float32)
    boxes[0, 7], logits[0, 7, :3] = [56 / 160, 40 / 96, 32 / 160, 16 / 96], np.log([1e-9, 1, 3])
    sigmoids = {"logits": logits.copy(), "pred_boxes": boxes}
    logits[..., 3] = 4
    logits[0, 7, 3] = 0
    softmax = {
        "logits": logits,
        "pred_boxes": boxes,
        "last_hidden_state": np.zeros((1, 100, 256), np.float32),
    }
    assert decoded("detr", softmax) == [(2, 0.6, BOX)]
    assert decoded("rtdetr", sigmoids) == [(2, 0.75, BOX), (1, 0.5, BOX)]
    joined = np.concatenate([boxes, 1 / (1 + np.exp(-sigmoids["logits"]))], axis=2)
    assert decoded("rtdetr", [joined]) == [(2, 0.75, BOX), (1, 0.5, BOX)]
    with pytest.raises(MismatchError, match=r'stands for no object\. Try head = "detr"'):
        decoded("rtdetr", softmax)
    sigmoids["logits"][..., 3] = -40
    with pytest.raises(MismatchError, match=r'the last column is a class\. Try head = "rtdetr"'):
        decoded("detr", sigmoids)
