"""Resize, one axis at a time."""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from bittrue.compiler import layout
from bittrue.compiler.lowering.builder import Builder, UnsupportedError, dtype_of, lowers, required
from bittrue.compiler.lowering.moves import around, resized, take
from bittrue.graph import edit
from bittrue.program import View, constant
from bittrue.program.ops import Lerp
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
    for axis in axes:
        name, last = node.outputs[0].name if axis == axes[-1] else None, x.shape[axis] - 1
        at = places[axis].clip(0, last)
        if mode == "nearest":
            at = ROUNDINGS[edit.attribute(node, "nearest_mode", "round_prefer_floor")](at)
        below = at.astype(np.int64)
        if (at == below).all():
            x = take(b, x, axis, below, name)
        else:
            out = b.tensor(resized(x.shape, axis, shape[axis]), layout.order(x), name)
            ends = constant(np.stack([below, np.minimum(below + 1, last)], axis=1), INT32)
            b.ops.append(Lerp(b.layer, *around(b, axis, out, x), ends, constant(at - below, FLOAT32)))
            x = out
    return x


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
