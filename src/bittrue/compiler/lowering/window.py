"""What convolutions and pools share: channels-last pixels, and a window over one or two axes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import onnx_ir as ir

from bittrue.compiler import layout
from bittrue.compiler.lowering.builder import Builder, UnsupportedError
from bittrue.graph import edit
from bittrue.program import View

Pair = tuple[int, int]
LONGEST = 1 << 28  # the runtime's limit on a padded axis, a stride and a dilation


@dataclass(frozen=True)
class Window:
    """Always over two axes: a 1-D window has height 1."""

    kernel: Pair = (1, 1)
    strides: Pair = (1, 1)
    dilations: Pair = (1, 1)
    pads: tuple[int, int, int, int] = (0, 0, 0, 0)

    @staticmethod
    def of(node: ir.Node, axes: tuple[int | None, int | None] | None = None) -> "Window":
        """`axes` are the node's spatial axes that serve as height and width, or None for a window of 1."""
        rank = len(edit.dims(node.inputs[0])) - 2
        if axes is None and rank not in (1, 2):
            raise UnsupportedError(f"its window has {rank} axes, not one or two")
        chosen = axes or ((0, 1) if rank == 2 else (None, 0))

        def pair(name: str, neutral: int, start: int = 0) -> Pair:
            values = edit.attribute(node, name, [neutral] * 2 * rank)
            height, width = (neutral if axis is None else values[start + axis] for axis in chosen)
            return height, width

        kernel, strides, dilations = (pair(name, 1) for name in ("kernel_shape", "strides", "dilations"))
        pads = (*pair("pads", 0), *pair("pads", 0, rank))
        if min(pads) < 0 and node.op_type != "ConvTranspose":
            raise UnsupportedError("its padding is negative")
        if max(*strides, *dilations, max(edit.dims(node.inputs[0])[2:]) + 2 * max(pads)) > LONGEST:
            raise UnsupportedError(f"its window reaches past {LONGEST:,} pixels")
        return Window(kernel, strides, dilations, pads)

    def extent(self, axis: int) -> int:
        return (self.kernel[axis] - 1) * self.dilations[axis] + 1

    def mirrored(self, sizes: Sequence[int], outputs: Sequence[int]) -> "Window | None":
        """The window of the Conv that equals a ConvTranspose without strides. Negative padding crops."""
        before = [self.extent(axis) - 1 - self.pads[axis] for axis in range(2)]
        if self.strides != (1, 1) or any(self.pads[a] < 0 or before[a] <= -sizes[a] for a in range(2)):
            return None
        bottom, right = (outputs[axis] - sizes[axis] + self.pads[axis] for axis in range(2))
        return replace(self, pads=(before[0], before[1], bottom, right))

    def trimmed(self, axis: int, size: int, outputs: int) -> tuple["Window", slice, range]:
        """A window that gives the same outputs from only these of the taps and of the input's pixels."""
        kernel, dilation, before = self.kernel[axis], self.dilations[axis], self.pads[axis]
        travel = (outputs - 1) * self.strides[axis]
        first, last = (
            max(-((travel - before) // dilation), 0),
            min((size - 1 + before) // dilation, kernel - 1),
        )
        if first > last:  # every output is its bias
            first, last = 0, kernel - 1
        start, end = first * dilation - before, last * dilation - before + travel + 1
        # One output of a dilated window, as in a streaming model, needs few of the rows that it spans.
        step = dilation if outputs == 1 and 0 <= start < end <= size else 1
        read = range(size)[max(start, 0) : max(end, 0) : step]
        if not read or (last - first + 1 == kernel and step == 1 and min(self.pads[axis::2]) >= 0):
            return self, slice(None), range(size)
        kernels, dilations, pads = list(self.kernel), list(self.dilations), list(self.pads)
        kernels[axis], dilations[axis] = last - first + 1, dilation // step
        pads[axis::2] = max(-start, 0), max(end - size, 0)
        top, left, bottom, right = pads
        window = Window(
            (kernels[0], kernels[1]), self.strides, (dilations[0], dilations[1]), (top, left, bottom, right)
        )
        return window, slice(first, last + 1), read


def channels_last(rank: int) -> tuple[int, ...]:
    return (0, *range(2, rank), 1)


def pixels(b: Builder, x: View) -> View:
    """An (n, c, [h,] w) view as (n, h, w, c), moved only if its pixels are not evenly spaced."""
    perm = channels_last(len(x.shape))
    if not layout.has_even_rows(x.transpose(perm)):
        x = b.arranged(x, perm)
    x = x.transpose(perm)
    return x if len(x.shape) == 4 else layout.repeated(x, 1, 1)
