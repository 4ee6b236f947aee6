"""Resize: in one pass where it can be, and otherwise one axis at a time."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import onnx_ir as ir

from bittrue.compiler import layout
from bittrue.compiler.lowering.builder import Builder, UnsupportedError, dtype_of, lowers, required
from bittrue.compiler.lowering.moves import around, resized, take
from bittrue.compiler.lowering.sampling import cubic
from bittrue.core.limits import MAX_RANK
from bittrue.graph import edit
from bittrue.graph.expressions import Expression, evaluate
from bittrue.program import View, constant
from bittrue.program.ops import MAX_AXIS, MAX_SOURCE_ROW, Lerp, Resize, WeightedGather
from bittrue.program.tensors import FLOAT32, INT32

_NARROW = 16  # elements
_TIE = 1e-6  # this near to a half is a half, as in ONNX Runtime
ROUNDINGS: dict[str, Callable[[edit.Array], edit.Array]] = {
    "round_prefer_floor": lambda at: np.floor(at) + (at % 1 - 0.5 > _TIE),
    "round_prefer_ceil": lambda at: np.floor(at) + (at % 1 - 0.5 >= -_TIE),
    "floor": np.floor,
    "ceil": np.ceil,
}


@lowers("Resize")
def resize(b: Builder, node: ir.Node) -> View:
    x, mode, shape = (
        b.view(node.inputs[0]),
        edit.attribute(node, "mode", "nearest"),
        edit.dims(node.outputs[0]),
    )
    scales = scales_of(node, x.shape, shape)
    crops = edit.attribute(node, "coordinate_transformation_mode") == "tf_crop_and_resize"
    if mode not in ("nearest", "linear", "cubic"):
        raise UnsupportedError(f"its mode is {mode}, not nearest, linear or cubic")
    if (mode != "nearest" or crops) and dtype_of(node.outputs[0]).kind in "iu":
        raise UnsupportedError("it interpolates integers, whose rounding ONNX leaves open")

    # Inner axes first, while there is less of the tensor to shuffle.
    axes = [axis for axis in layout.order(x)[::-1] if scales[axis] != 1 or shape[axis] != x.shape[axis]]
    if crops:
        places = _cropped(node, axes)
    else:
        places = {axis: coordinates(node, x.shape[axis], shape[axis], scales[axis]) for axis in axes}
    if shape == x.shape:
        return x  # whatever the scales, as in ONNX Runtime and PyTorch
    if (
        crops
        or mode == "cubic"
        or (mode == "linear" and edit.attribute(node, "antialias") and scales.min() < 1)
    ):
        stored = layout.order(x)
        for axis, at in places.items():
            indices, weights = _taps(node, at, x.shape[axis], scales[axis])
            inside = (at >= 0) & (at <= x.shape[axis] - 1) if crops else np.ones(len(at))
            name = node.outputs[0].name if axis == axes[-1] else None
            x = _filtered(b, x, stored, axis, indices, weights * inside[:, None], name)
        return x
    places = {axis: at.clip(0, x.shape[axis] - 1) for axis, at in places.items()}
    if mode == "nearest":
        rounded = ROUNDINGS[edit.attribute(node, "nearest_mode", "round_prefer_floor")]
        places = {axis: rounded(at) for axis, at in places.items()}
    if out := _repeated(b, x, places, node.outputs[0]) or _bilinear(b, x, places, node.outputs[0]):
        return out
    for axis, at in places.items():
        name = node.outputs[0].name if axis == axes[-1] else None
        if not (at % 1).any():
            x = take(b, x, axis, at.astype(np.int64), name)
        else:
            out = b.tensor(resized(x.shape, axis, shape[axis]), layout.order(x), name)
            b.ops.append(Lerp(b.layer, *around(b, axis, out, x), *_between(at, x.shape[axis])))
            x = out
    return x


def _cropped(node: ir.Node, axes: list[int]) -> dict[int, edit.Array]:
    """Where the outputs of a crop lie along each of `axes`."""
    old, new = edit.dims(node.inputs[0]), edit.dims(node.outputs[0])
    ends = np.array([[0, 1]] * len(old), np.float32)
    ends[list(edit.attribute(node, "axes", range(len(old))))] = required(node, 1, "roi").reshape(2, -1).T
    if (np.delete(ends, axes, 0) != (0, 1)).any():
        raise UnsupportedError("it crops an axis whose size stays, on which ONNX and ONNX Runtime disagree")
    places = {}
    for axis in axes:
        (start, end), last, at = ends[axis], old[axis] - 1, np.arange(new[axis], dtype=np.float32)
        spread = start * last + at * (end - start) * last / max(new[axis] - 1, 1)
        places[axis] = spread if new[axis] > 1 else at + (start + end) / 2 * last
    return places


def _taps(node: ir.Node, at: edit.Array, size: int, scale: np.float32) -> tuple[edit.Array, edit.Array]:
    """The inputs that each output sums, and their weights. Antialiasing widens the filter."""
    if (mode := edit.attribute(node, "mode", "nearest")) == "nearest":
        rounded = ROUNDINGS[edit.attribute(node, "nearest_mode", "round_prefer_floor")](at)
        return rounded.clip(0, size - 1)[:, None], np.ones((len(at), 1))
    squeeze = min(float(scale), 1) if edit.attribute(node, "antialias") else 1
    reach = math.ceil((2 if mode == "cubic" else 1) / squeeze)
    indices = np.floor(at)[:, None] + np.arange(1 - reach, reach + 1)
    distances = np.asarray(np.abs(indices - at[:, None]) * squeeze, np.float32)
    if mode == "cubic":
        weights = evaluate(cubic(Expression(), edit.attribute(node, "cubic_coeff_a", -0.75)), distances)
    else:
        weights = np.maximum(1 - distances, np.float32(0))
    if edit.attribute(node, "exclude_outside"):
        weights = weights * ((indices >= 0) & (indices < size))
    totals = weights.sum(axis=1, keepdims=True, dtype=np.float64)
    return indices.clip(0, size - 1), weights / np.where(totals, totals, 1)


def _filtered(
    b: Builder,
    x: View,
    stored: Sequence[int],
    axis: int,
    indices: edit.Array,
    weights: edit.Array,
    name: str | None,
) -> View:
    """The result has its axes in the order `stored`, unless those inside `axis` would not fill vectors."""
    if math.prod(x.shape[inner] for inner in stored[stored.index(axis) + 1 :]) < _NARROW:
        stored = [axis, *(other for other in stored if other != axis)]
    out = b.tensor(resized(x.shape, axis, len(indices)), stored, name)
    result, rows = around(b, axis, out, x)
    taps = (
        layout.repeated(constant(*each), 0, rows.shape[0]) for each in ((indices, INT32), (weights, FLOAT32))
    )
    b.ops.append(WeightedGather(b.layer, result, rows, next(taps), next(taps)))
    return out


def _between(at: edit.Array, size: int) -> tuple[View, View]:
    """The pair of inputs around each place, and the fraction of the way between them."""
    below = at.astype(np.int64)
    pairs = np.stack([below, np.minimum(below + 1, size - 1)], axis=1)
    return constant(pairs, INT32), constant(at - below, FLOAT32)


def _repeated(b: Builder, x: View, places: dict[int, edit.Array], result: ir.Value) -> View | None:
    """One Copy, if each axis only repeats its elements."""
    for axis, at in sorted(places.items(), reverse=True):
        times = len(at) // x.shape[axis]
        if len(x.shape) == MAX_RANK or not np.array_equal(at, np.arange(x.shape[axis]).repeat(times)):
            return None
        x = layout.repeated(x, axis + 1, times)
    return b.reshape(x, edit.dims(result), result.name)


def _bilinear(b: Builder, x: View, places: dict[int, edit.Array], result: ir.Value) -> View | None:
    """One Resize, if images are interpolated both ways."""
    if len(x.shape) != 4 or len(places) != 2 or not all((at % 1).any() for at in places.values()):
        return None
    across, down = places
    batch, channels = (axis for axis in range(4) if axis not in places)
    if x.shape[across] * x.shape[channels] > MAX_SOURCE_ROW or x.shape[channels] > MAX_AXIS:
        return None
    out = b.tensor(edit.dims(result), layout.order(x), result.name)
    views = (view.transpose((batch, down, across, channels)) for view in (out, x))
    rows, columns = (_between(places[axis], x.shape[axis]) for axis in (down, across))
    b.ops.append(Resize(b.layer, next(views), next(views), *rows, *columns))
    return out


def scales_of(node: ir.Node, old: tuple[int, ...], new: tuple[int, ...]) -> edit.Array:
    axes = list(edit.attribute(node, "axes", range(len(old))))
    scales: edit.Array = np.array(new, np.float32) / np.array(old, np.float32)
    policy = edit.attribute(node, "keep_aspect_ratio_policy", "stretch")
    if (given := edit.operand(node, 2)) and 0 not in edit.dims(given):
        scales[axes] = required(node, 2, "scales")
    elif policy != "stretch":
        ratios = required(node, 3, "sizes") / np.array(old)[axes]
        scales[axes] = ratios.min() if policy == "not_larger" else ratios.max()
    return scales


def coordinates(node: ir.Node, old: int, new: int, scale: np.float32) -> edit.Array:
    """Where each output lies among the inputs. In float32, so that ties fall as in ONNX Runtime."""
    at, mode = (
        np.arange(new, dtype=np.float32),
        edit.attribute(node, "coordinate_transformation_mode", "half_pixel"),
    )
    centred: edit.Array = (at + 0.5) / scale - 0.5
    match mode:
        case "half_pixel":
            return centred
        case "pytorch_half_pixel":
            return centred if new > 1 else at
        case "half_pixel_symmetric":
            offset = old / 2 * (1 - new / (scale * old))
            return np.asarray(offset + (at.astype(np.float64) + 0.5) / scale - 0.5, np.float32)
        case "align_corners":
            return at * (old - 1) / max(new - 1, 1)
        case "asymmetric":
            return at / scale
        case "tf_half_pixel_for_nn":
            return (at + 0.5) / scale
    raise UnsupportedError(f"its coordinate mode is {mode}")
