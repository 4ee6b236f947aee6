"""GridSample and RoiAlign, which read an image at places that the model computes."""

import functools
import math

import numpy as np
import onnx_ir as ir

from bittrue.compiler import layout
from bittrue.compiler.formula import Read
from bittrue.compiler.lowering.builder import Builder, UnsupportedError, dtype_of, lowers
from bittrue.compiler.lowering.window import channels_last
from bittrue.graph import edit
from bittrue.graph import expressions as f
from bittrue.graph.expressions import Expression, Number
from bittrue.program import View, constant
from bittrue.program.ops import MAX_ROI_SAMPLES, Reduction, RoiAlign, WeightedGather
from bittrue.program.tensors import FLOAT32, INT32

_MOST_PIXELS = 1 << 24  # that float32 can number
_TAPS = {"nearest": [0], "linear": [0, 1], "cubic": [-1, 0, 1, 2]}  # from the pixel at or before a place


def cubic(distance: Expression, a: float) -> Expression:
    """Keys' kernel, at a distance of up to 2."""
    near = (distance * (a + 2) - (a + 3)) * distance * distance + 1
    far = ((distance * a - 5 * a) * distance + 8 * a) * distance - 4 * a
    return f.where(f.less(distance, 1), near, f.where(f.less(distance, 2), far, 0))


@lowers("GridSample")
def grid_sample(b: Builder, node: ir.Node) -> View:
    """Maps work out the pixels around each place, and their weights."""
    (x, grid), result = map(b.view, node.inputs), node.outputs[0]
    mode, padding = edit.attribute(node, "mode", "linear"), edit.attribute(node, "padding_mode", "zeros")
    if mode not in _TAPS or padding not in ("border", "reflection", "zeros"):
        raise UnsupportedError(f"its mode is {mode}, and its padding {padding}")
    if dtype_of(result).kind in "iu" or result.dtype == ir.DataType.BOOL:
        raise UnsupportedError("it interpolates integers, whose rounding ONNX leaves open")
    (batch, _, *sizes), spatial = x.shape, range(2, len(x.shape))
    if grid.shape[0] != batch or grid.shape[-1] != len(sizes) or math.prod(sizes) > _MOST_PIXELS:
        raise UnsupportedError(f"its grid does not fit its input, or that has over {_MOST_PIXELS:,} pixels")
    grid = b.reshape(grid, (batch, math.prod(grid.shape[1:-1]), len(sizes)))
    corners = bool(edit.attribute(node, "align_corners"))

    def stored(expression: Expression, *taps: int, dtype: np.dtype[np.generic] = FLOAT32) -> View:
        b.store(expression, out := b.tensor((*taps, *grid.shape[:2]), dtype=dtype))
        return out

    pixels: list[Expression] = []
    shares: list[Expression] = []
    for axis, size in enumerate(sizes):
        column = len(sizes) - 1 - axis  # a place has x first
        given = Read(layout.sliced(grid, 2, range(column, column + 1)).transpose((0, 1))) + 1
        at = Read(stored(given * 0.5 * (size - 1) if corners else (given * size - 1) * 0.5))
        taps = (len(_TAPS[mode]), *[1] * column)
        steps = Read(constant(np.reshape(_TAPS[mode], (*taps, 1, 1)), FLOAT32))
        pixel = f.nearest(at) if mode == "nearest" else f.floor(at) + steps
        distance = f.absolute(at - f.floor(at) - steps)
        share = {"nearest": Number(1), "linear": Number(1) - distance, "cubic": cubic(distance, -0.75)}[mode]
        if padding == "zeros":
            share = f.where(f.equal(pixel, f.clip(pixel, 0, size - 1)), share, 0)
        elif padding == "reflection" and size > 1:
            period = 2 * (size - corners)
            pixel = pixel - f.floor(pixel / period) * period
            pixel = f.minimum(pixel, Number(period - (not corners)) - pixel)
        pixels.append(Read(stored(f.clip(pixel, 0, size - 1) * math.prod(sizes[axis + 1 :]), *taps)))
        shares.append(Read(stored(share, *taps)))

    window = [len(_TAPS[mode])] * len(sizes)
    indices, weights = (
        b.reshape(view, (math.prod(window), *grid.shape[:2])).transpose((1, 2, 0))
        for view in (
            stored(f.total(*pixels), *window, dtype=INT32),
            stored(functools.reduce(Expression.__mul__, shares), *window),
        )
    )
    out = b.tensor(edit.dims(result), channels_last(len(x.shape)), result.name)
    rows = (b.grouped(view, [0], spatial, [1]) for view in (out, _by_pixel(b, x)))
    b.ops.append(WeightedGather(b.layer, next(rows), next(rows), indices, weights))
    return out


@lowers("RoiAlign")
def roi_align(b: Builder, node: ir.Node) -> View:
    (x, boxes, images), result = map(b.view, node.inputs), node.outputs[0]
    how = {"avg": Reduction.MEAN, "max": Reduction.MAX}.get(edit.attribute(node, "mode", "avg"))
    origin = edit.attribute(node, "coordinate_transformation_mode", "half_pixel")
    if how is None or origin not in ("half_pixel", "output_half_pixel") or boxes.shape[1] != 4:
        raise UnsupportedError("its mode, its coordinate mode or the shape of its boxes is not valid")
    if not 0 <= (samples := edit.attribute(node, "sampling_ratio", 0)) <= MAX_ROI_SAMPLES:
        raise UnsupportedError(f"its sampling_ratio is not within 0 to {MAX_ROI_SAMPLES:,}")
    out = b.tensor(edit.dims(result), order := channels_last(4), result.name)
    views = out.transpose(order), _by_pixel(b, x).transpose(order), boxes, images
    scale = edit.attribute(node, "spatial_scale", 1.0)
    b.ops.append(RoiAlign(b.layer, *views, scale, samples, int(origin == "half_pixel"), how))
    return out


def _by_pixel(b: Builder, x: View) -> View:
    """With each pixel's channels side by side, so that they fill vectors."""
    return x if x.shape[1] == 1 or x.strides[1] == 1 else b.arranged(x, channels_last(len(x.shape)))
