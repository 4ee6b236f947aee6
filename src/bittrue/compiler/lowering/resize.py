"""Resize: in one pass where it can be, and otherwise one axis at a time."""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from bittrue.compiler import layout
from bittrue.compiler.lowering.builder import Builder, UnsupportedError, dtype_of, lowers, required
from bittrue.compiler.lowering.moves import around, resized, take
from bittrue.core.limits import MAX_RANK
from bittrue.graph import edit
from bittrue.program import View, constant
from bittrue.program.ops import MAX_AXIS, MAX_SOURCE_ROW, Lerp, Resize
from bittrue.program.tensors import FLOAT32, INT32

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
    if mode not in ("nearest", "linear"):
        raise UnsupportedError(f"its mode is {mode}, not nearest or linear")
    if mode == "linear" and edit.attribute(node, "antialias") and scales.min() < 1:
        raise UnsupportedError("it antialiases")
    if mode == "linear" and dtype_of(node.outputs[0]).kind in "iu":
        raise UnsupportedError("it interpolates integers, whose rounding ONNX leaves open")

    # Inner axes first, while there is less of the tensor to shuffle.
    axes = [axis for axis in layout.order(x)[::-1] if scales[axis] != 1 or shape[axis] != x.shape[axis]]
    places = {axis: coordinates(node, x.shape[axis], shape[axis], scales[axis]) for axis in axes}
    if shape == x.shape:
        return x  # whatever the scales, as in ONNX Runtime and PyTorch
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
