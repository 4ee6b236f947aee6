"""A Slice of a Slice becomes one Slice, so that nothing is copied twice."""

import numpy as np
import onnx_ir as ir

from bittrue.graph.edit import Editor, constant, dims, operand, producer, set_input


def fuse_slices(editor: Editor) -> None:
    for node in editor.graph:
        if node.op_type != "Slice" or (inner := producer(node.inputs[0], "Slice")) is None:
            continue
        axes = [
            range(first.start + first.step * then.start, first.start + first.step * then.stop, step)
            for first, then in zip(selection(inner), selection(node), strict=True)
            for step in [first.step * then.step]
        ]
        if not all(axes):
            continue
        before_first = np.iinfo(np.int64).min  # -1 would mean the last element
        operands = {
            "starts": [axis.start for axis in axes],
            "ends": [axis.stop if axis.stop >= 0 else before_first for axis in axes],
            "axes": range(len(axes)),
            "steps": [axis.step for axis in axes],
        }
        node.replace_input_with(0, inner.inputs[0])
        for index, (name, values) in enumerate(operands.items(), start=1):
            set_input(node, index, editor.constant(values, f"{node.name}.{name}", np.int64))


def selection(node: ir.Node) -> list[range]:
    """The indices that a Slice with a static shape takes from each axis."""
    shape = dims(node.inputs[0])
    starts, ends, axes, steps = (constant(operand(node, index)) for index in (1, 2, 3, 4))
    assert starts is not None and ends is not None
    taken = [range(size) for size in shape]
    for index, (start, end) in enumerate(zip(starts.tolist(), ends.tolist(), strict=True)):
        axis = index if axes is None else int(axes[index])
        step = 1 if steps is None else int(steps[index])
        indices = taken[axis][max(start, -shape[axis]) : end : step]  # ONNX clamps the start to the first
        taken[axis] = indices if len(indices) != 1 else range(indices.start, indices.start + 1)
    return taken
