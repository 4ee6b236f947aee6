"""What can be done to a view without moving its elements."""

import math
from collections.abc import Sequence
from dataclasses import replace

from bittrue.program.tensors import Shape, View, dense_strides


def order(view: View) -> Shape:
    """The view's axes from outermost to innermost in memory. Broadcast axes keep their places."""
    moving = [axis for axis, size in enumerate(view.shape) if size > 1 and view.strides[axis]]
    ranked = iter(sorted(moving, key=lambda axis: -abs(view.strides[axis])))
    return tuple(next(ranked) if axis in moving else axis for axis in range(len(view.shape)))


def broadcast(view: View, shape: Sequence[int]) -> View:
    own = [stride if size > 1 else 0 for size, stride in zip(view.shape, view.strides, strict=True)]
    return replace(view, shape=tuple(shape), strides=(0,) * (len(shape) - len(own)) + tuple(own))


def sliced(view: View, axis: int, indices: range) -> View:
    shape, strides = list(view.shape), list(view.strides)
    offset = view.offset + indices.start * strides[axis]
    shape[axis], strides[axis] = len(indices), strides[axis] * indices.step if len(indices) > 1 else 0
    return replace(view, shape=tuple(shape), strides=tuple(strides), offset=offset)


def repeated(view: View, axis: int, times: int) -> View:
    """With a new axis at `axis`, along which nothing changes."""
    shape, strides = list(view.shape), list(view.strides)
    shape.insert(axis, times)
    strides.insert(axis, 0)
    return replace(view, shape=tuple(shape), strides=tuple(strides))


def squeezed(view: View) -> View:
    kept = [axis for axis, size in enumerate(view.shape) if size > 1]
    return view.transpose(kept)


def matching_axes(old: Sequence[int], new: Sequence[int]) -> list[tuple[list[int], list[int]]]:
    """The shortest runs of old and new axes that hold the same elements. Axes of size 1 are left out."""
    olds, news = (iter([axis for axis, size in enumerate(shape) if size > 1]) for shape in (old, new))
    runs = []
    for first in olds:
        left, right = [first], [next(news)]
        while excess := math.prod(old[axis] for axis in left) - math.prod(new[axis] for axis in right):
            (right if excess > 0 else left).append(next(news if excess > 0 else olds))
        runs.append((left, right))
    return runs


def reshaped(view: View, shape: Sequence[int]) -> View | None:
    """The same elements in another shape, or None if strides cannot express that."""
    strides = [0] * len(shape)
    for old, new in matching_axes(view.shape, shape):
        step = view.strides[old[-1]]
        expected = dense_strides([view.shape[axis] for axis in old])
        if any(view.strides[axis] != step * dense for axis, dense in zip(old, expected, strict=True)):
            return None
        for axis, dense in zip(new, dense_strides([shape[axis] for axis in new]), strict=True):
            strides[axis] = step * dense
    return replace(view, shape=tuple(shape), strides=tuple(strides))


def rebased(view: View, whole: View, target: View) -> View | None:
    """The elements of `target` at the indices where `whole` has those of `view`, if strides can say that.

    `whole` is all of the view's tensor, and `target` has its shape.
    """
    steps = dense_strides(whole.shape)
    first = [view.offset // step % size for step, size in zip(steps, whole.shape, strict=True)]
    last, strides = list(first), []
    for size, stride in zip(view.shape, view.strides, strict=True):
        if size == 1 or not stride:
            strides.append(0)
            continue
        axis = next((k for k, step in enumerate(steps) if step <= stride and whole.shape[k] > 1), None)
        if axis is None or stride % steps[axis]:
            return None
        last[axis] += (size - 1) * (stride // steps[axis])
        strides.append(stride // steps[axis] * target.strides[axis])
    if any(index >= size for index, size in zip(last, whole.shape, strict=True)):
        return None
    offset = target.offset + sum(index * stride for index, stride in zip(first, target.strides, strict=True))
    return replace(target, shape=view.shape, strides=tuple(strides), offset=offset)


def has_even_rows(view: View) -> bool:
    """Whether the last axis is contiguous and its rows are evenly spaced, as Conv and Pool need."""
    width = view.shape[-1]
    rows = reshaped(view, (view.size // width, width))
    if rows is None or (width > 1 and rows.strides[1] != 1):
        return False
    return rows.shape[0] == 1 or rows.strides[0] >= width


def is_whole(view: View) -> bool:
    """Whether the view is all of its tensor, in the order of memory."""
    return view.size == view.tensor.size and view.is_dense


def same_type(*views: View) -> bool:
    """With the same scale and zero point too."""
    return len({(view.dtype, view.scale, view.zero_point) for view in views}) == 1
