"""Resizing an image."""

import math

import numpy as np
import onnx_ir as ir

from bittrue.backends.tflite.builder import Builder, name_of, writes
from bittrue.backends.tflite.composites import Bounded
from bittrue.backends.tflite.layers import Weights
from bittrue.backends.tflite.moves import gathered, mirrored
from bittrue.backends.tflite.tensors import NHWC, Tensor, View
from bittrue.compiler.lowering.builder import UnsupportedError
from bittrue.compiler.lowering.resize import ROUNDINGS, coordinates, scales_of
from bittrue.core.tflite.operators import VALID
from bittrue.graph.edit import Array, attribute, dims

_CODES = {"nearest": "RESIZE_NEAREST_NEIGHBOR", "linear": "RESIZE_BILINEAR"}


@writes("Resize")
def resize(b: Builder, node: ir.Node) -> None:
    x, out, mode = b.view(node.inputs[0]), node.outputs[0], attribute(node, "mode", "nearest")
    shape, name = dims(out), name_of(out)
    scales = scales_of(node, x.shape, shape)
    if mode not in _CODES or (attribute(node, "antialias") and scales.min() < 1):
        raise UnsupportedError("TFLite resizes only by nearest or linear, with no antialiasing")
    places = {}
    for axis, (old, new) in enumerate(zip(x.shape, shape, strict=True)):
        at = (
            coordinates(node, old, new, scales[axis]).clip(0, old - 1) if shape != x.shape else np.arange(old)
        )
        places[axis] = (
            ROUNDINGS[attribute(node, "nearest_mode", "round_prefer_floor")](at) if mode == "nearest" else at
        )
    moved = {axis for axis, at in places.items() if not np.array_equal(at, np.arange(x.shape[axis]))}
    for order in (NHWC, (0, 1, 2, 3)) if len(shape) == 4 and moved else ():
        for corners, centres in ((False, False), (True, False), (False, True)):
            own = {
                a: _sampled(x.shape[a], shape[a], mode, corners=corners, centres=centres) for a in order[1:3]
            }
            if moved <= own.keys() and all(
                np.allclose(at, places[a], rtol=0, atol=1e-3) for a, at in own.items()
            ):
                size = (shape[order[1]], shape[order[2]])
                result = _resized(b, b.arranged(x, order), name, size, mode, corners=corners, centres=centres)
                b.views[out] = View.of(result, shape, order)
                return
    for axis in sorted(moved):  # none of TFLite's modes samples at these places
        x = _interpolated(b, x, name, axis, places[axis])
    b.views[out] = x


def _interpolated(b: Builder, x: View, name: str, axis: int, at: Array) -> View:
    below = gathered(b, x, axis, Tensor.indices(f"{name}.below", np.floor(at)), name)
    if not (shares := (at % 1).reshape(-1, *[1] * (len(x.shape) - axis - 1))).any():
        return below
    above = gathered(b, x, axis, Tensor.indices(f"{name}.above", np.ceil(at)), name)
    mixed: Bounded = Bounded.of(b, name, below) * (1 - shares) + Bounded.of(b, name, above) * shares
    return mixed.view


def _sampled(old: int, new: int, mode: str, *, corners: bool, centres: bool) -> Array:
    """Where TFLite's kernels read, in their float32."""
    scale = np.float32(old - 1) / (new - 1) if corners and new > 1 else np.float32(old) / new
    at: Array = (np.arange(new, dtype=np.float32) + (0.5 if centres else 0)) * scale
    if mode == "nearest":
        return np.floor(at + 0.5 if corners else at).clip(0, old - 1)
    return (at - 0.5 if centres else at).clip(0, old - 1)


def _resized(
    b: Builder,
    x: Tensor,
    name: str,
    size: tuple[int, int],
    mode: str,
    *,
    corners: bool = False,
    centres: bool = False,
) -> Tensor:
    factor = size[0] // x.shape[1]
    doubles = size == (factor * x.shape[1], factor * x.shape[2]) and factor.bit_count() == 1 and not corners
    # A U55 or U65 enlarges by 2, 4 or 8, and with half-pixel centres only by 2.
    if doubles and math.prod(x.shape[1:3]) > 1 and b.for_small_ethos:
        if mode == "nearest" and factor > 8:
            x = _resized(b, x, name, (size[0] // 8, size[1] // 8), mode)
        elif mode == "linear" and centres and factor > 2:
            return _blurred(b, _resized(b, x, name, size, "nearest"), name, factor)
    inputs, result = [x, Tensor.indices(f"{name}.size", size)], x.like(name, (x.shape[0], *size, x.shape[3]))
    return b.add(_CODES[mode], inputs, result, alignCorners=corners, halfPixelCenters=centres)


def _blurred(b: Builder, x: Tensor, name: str, width: int) -> Tensor:
    """A box filter as wide as the pixels of an enlarged image, which interpolates between their centres."""
    count, taps = x.shape[3], np.array([1, *[2] * (width - 1), 1], np.int8)
    x = mirrored(b, x, [(0, 0), *[(width // 2, width // 2)] * 2, (0, 0)], "edge")
    for shape in ((-1, 1), (1, -1)):
        kernel = np.tile(taps.reshape(1, *shape, 1), (count, 1, 1, 1))
        weights = Weights(kernel, np.full(count, 0.5 / width, np.float32), np.zeros(count))
        result = x.like(name, np.subtract(x.shape, (0, kernel.shape[1] - 1, kernel.shape[2] - 1, 0)).tolist())
        options = {"padding": VALID, "strideH": 1, "strideW": 1, "depthMultiplier": 1}
        x = b.add("DEPTHWISE_CONV_2D", [x, *weights.tensors(name, x, 3)], result, **options)
    return x
