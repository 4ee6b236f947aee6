"""Top-k, and non-maximum suppression. TFLite gives their results a fixed size, with zeros after the last."""

import numpy as np
import onnx_ir as ir
from flatbuffers import flexbuffers

from bittrue.core.tflite.file import OperatorRecord
from bittrue.graph.edit import dims
from bittrue.graph.tflite.builder import Builder, Tensor, UnsupportedError, dtype_of, reads

_DEFAULTS = {"detections_per_class": 100, "use_regular_nms": 0}


@reads("TOPK_V2")
def top_k(b: Builder, op: OperatorRecord, x: Tensor, k: Tensor) -> list[ir.Value]:
    return b.node("TopK", [b.read(x), k.ints()], 2)


@reads("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def suppress(
    b: Builder, op: OperatorRecord, boxes: Tensor, scores: Tensor, most: Tensor, *limits: Tensor
) -> list[ir.Value]:
    (count,), (overlap, least, *softness) = most.ints(), (limit.real().item() for limit in limits)
    if any(softness):
        raise UnsupportedError("it is soft")
    table = b.op("Unsqueeze", b.read(scores), [0, 1])
    # It suppresses at the threshold itself, and ONNX only above it.
    limit = _just_under(overlap) if overlap else 0.0
    rows = _selected(b, b.op("Unsqueeze", b.read(boxes), [0]), table, count, limit, least)
    chosen, found = _column(b, _lengthened(b, rows, count), 2)
    results = [_or_zero(b, found, chosen)]
    if softness:
        results.append(_or_zero(b, found, b.op("Gather", b.read(scores), chosen)))
    return [*results, b.cast(_count(b, found, keepdims=0), np.int32)]


@reads("TFLite_Detection_PostProcess")
def detections(
    b: Builder, op: OperatorRecord, offsets: Tensor, scores: Tensor, anchors: Tensor
) -> list[ir.Value]:
    """The end of an SSD: boxes, classes, scores and their count."""
    given = flexbuffers.GetRoot(op.custom_options.tobytes()).AsMap

    def option(name: str) -> float:
        try:
            return float(given[name].AsFloat)
        except KeyError:
            return _DEFAULTS[name]

    (batch, count, columns), classes = scores.shape, int(option("num_classes"))
    most, each = int(option("max_detections")), int(option("max_classes_per_detection"))
    if batch != 1 or columns - classes not in (0, 1) or min(most, each, classes) < 1:
        raise ValueError("it takes one image, and scores for its classes and at most one background")
    boxes = _decoded(b, offsets, anchors, [option(f"{name}_scale") for name in "yxhw"])
    table = b.sliced(b.reshape(b.read(scores), (count, columns)), 1, columns - classes, columns)
    limits = option("nms_iou_threshold"), _just_under(option("nms_score_threshold"))

    if option("use_regular_nms"):  # within each class, and then the best of all
        by_class = b.op("Unsqueeze", b.op("Transpose", table, perm=[1, 0]), [0])
        rows = _selected(b, boxes, by_class, int(option("detections_per_class")), *limits)
        rows = _lengthened(b, rows, max(most, dims(rows)[0]))
        (kinds, found), (places, _) = _column(b, rows, 1), _column(b, rows, 2)
        values = b.op("GatherND", table, b.op("Gather", rows, [2, 1], axis=1))
        values, best = b.node("TopK", [b.op("Where", found, values, -np.inf), [most]], 2)
        places, found = _column(b, b.op("Gather", rows, best), 2)
        kinds = b.op("Gather", kinds, best)
        kinds, values, shape = *(b.op("Unsqueeze", x, [1]) for x in (kinds, values)), (most, 1)
    else:  # over each box's best score
        best = b.reshape(b.op("ReduceMax", table, [1]), (1, 1, count))
        places, found = _column(b, _lengthened(b, _selected(b, boxes, best, most, *limits), most), 2)
        values, kinds = b.node("TopK", [b.op("Gather", table, places), [min(each, classes)]], 2)
        shape = (most, each)

    def listed(x: ir.Value) -> ir.Value:
        """(boxes, their classes, ...) as the file has it."""
        x = _or_zero(b, b.reshape(found, (most, *[1] * (len(dims(x)) - 1))), x)
        if missing := shape[1] - dims(x)[1]:
            x = b.op("Pad", x, [0, missing], None, [1])
        return _lengthened(b, b.reshape(x, (1, most * shape[1], *dims(x)[2:])), most * each, 1, 0)

    corners = b.op("Unsqueeze", b.op("Gather", b.reshape(boxes, (count, 4)), places), [1])
    corners = b.op("Expand", corners, (*dims(values), 4)) if dims(values)[1] > 1 else corners
    return [listed(corners), listed(b.cast(kinds, np.float32)), listed(values), _count(b, found, keepdims=1)]


def _decoded(b: Builder, offsets: Tensor, anchors: Tensor, scales: list[float]) -> ir.Value:
    """Corners, from offsets to the centres and log sizes of anchors. y comes before x."""
    given, priors = b.read(offsets), anchors.real()
    shift, growth = (
        b.op("Div", b.sliced(given, 2, at, at + 2), np.array(scales[at : at + 2], np.float32))
        for at in (0, 2)
    )
    centre = b.op("Add", b.op("Mul", shift, priors[:, 2:]), priors[:, :2])
    half = b.op("Mul", b.op("Exp", growth), priors[:, 2:] / 2)
    return b.op("Concat", b.op("Sub", centre, half), b.op("Add", centre, half), axis=2)


def _selected(
    b: Builder, boxes: ir.Value, scores: ir.Value, most: int, overlap: float, least: float
) -> ir.Value:
    """Rows of an image, a class and a box, filled up with -1: the form that the import gives a selection."""
    _, classes, count = dims(scores)
    capacity = classes * min(most, count)
    node = b.editor.node(
        "NonMaxSuppression",
        [boxes, scores, b.constant([most]), *map(b.constant, (overlap, least))],
        {},
        f"{b.stem}>NMS",
    )
    node.outputs[0].shape = ir.Shape((capacity, 3))  # for now: reading the model finds every shape anew
    return b.sliced(b.op("Pad", node.outputs[0], [0, 0, capacity, 0], np.array(-1)), 0, 0, capacity)


def _lengthened(b: Builder, x: ir.Value, size: int, axis: int = 0, fill: int = -1) -> ir.Value:
    missing = size - dims(x)[axis]
    return b.op("Pad", x, [0, missing], np.array(fill, dtype_of(x)), [axis]) if missing else x


def _column(b: Builder, rows: ir.Value, index: int) -> tuple[ir.Value, ir.Value]:
    """Its indices, and which of them are in use."""
    column = b.op("Gather", rows, np.array(index), axis=1)
    return column, b.op("Greater", b.cast(column, np.float32), -1.0)


def _or_zero(b: Builder, found: ir.Value, x: ir.Value) -> ir.Value:
    return b.op("Where", found, x, np.zeros((), dtype_of(x)))


def _count(b: Builder, found: ir.Value, keepdims: int) -> ir.Value:
    return b.op("ReduceSum", b.cast(found, np.float32), keepdims=keepdims)


def _just_under(limit: float) -> float:
    """For a test that must also pass at the limit. Denormals may count as zero."""
    return float(np.nextafter(np.float32(limit), -np.inf)) if limit else -float(np.finfo(np.float32).tiny)
