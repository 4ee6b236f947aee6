"""What a lowering rule works with: the views of ONNX values so far, and ways to emit operators.

A rule that only rearranges returns another view and emits nothing. Elements move when a later operator
needs them in a layout that strides cannot give.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Protocol, TypeVar

import numpy as np
import onnx_ir as ir

from bittrue.compiler import formula, layout
from bittrue.compiler.formula import Read
from bittrue.compiler.lowering.weights import Weights
from bittrue.core.limits import MAX_RANK, MAX_TENSOR_BYTES
from bittrue.graph import edit
from bittrue.graph.edit import Names
from bittrue.graph.expressions import Call, Expression, call, parts_of
from bittrue.graph.traits import Rules
from bittrue.program import DTYPES, Tensor, View, constant
from bittrue.program.ops import Copy, Op
from bittrue.program.tensors import FLOAT32


class UnsupportedError(Exception):
    """Why a node cannot be lowered."""


# A rule returns the view of each of its node's outputs, or None if it leaves a constant for later.
Rule = Callable[["Builder", ir.Node], View | Sequence[View | None] | None]
RULES = lowers = Rules[Rule]()


class Group(Protocol):
    """Nodes that are lowered as one. The last gives their result."""

    @property
    def nodes(self) -> Sequence[ir.Node]: ...


G = TypeVar("G", bound=Group)
GroupRule = Callable[["Builder", G], View]
GROUP_RULES: list[tuple[Callable[[ir.Graph], Sequence[Any]], GroupRule[Any]]] = []


def lowers_groups(find: Callable[[ir.Graph], Sequence[G]]) -> Callable[[GroupRule[G]], GroupRule[G]]:
    def register(rule: GroupRule[G]) -> GroupRule[G]:
        GROUP_RULES.append((find, rule))
        return rule

    return register


def group_rules(graph: ir.Graph) -> dict[ir.Node, Rule]:
    """A rule for the last node of each group, and one that does nothing for those that only groups need."""
    groups = {group.nodes[-1]: (group, rule) for find, rule in GROUP_RULES for group in find(graph)}
    inner = {node for group, _ in groups.values() for node in group.nodes}
    needed: set[ir.Value | None] = set(graph.outputs)
    rules: dict[ir.Node, Rule] = {}
    for node in reversed(graph):
        if node in inner and needed.isdisjoint(node.outputs):
            rules[node] = lambda *_: None
        elif node in groups:
            rules[node] = lambda b, last: groups[last][1](b, groups[last][0])
            parts = groups[node][0].nodes
            needed.update(v for part in parts for v in part.inputs if v and v.producer() not in parts)
        else:
            needed.update(node.inputs)
    return rules


def dtype_of(value: ir.Value | None) -> np.dtype[Any]:
    assert value is not None and value.dtype is not None
    if value.dtype == ir.DataType.BOOL and not (value.is_graph_input() or value.is_graph_output()):
        return FLOAT32  # 0 or 1
    if value.dtype.value not in DTYPES:
        raise UnsupportedError(f"the tensor {value.name!r} has the type {value.dtype.name.lower()}")
    return DTYPES[value.dtype.value]


def refuse_integers(dtype: np.dtype[Any], *, exact: bool = False) -> None:
    """An `exact` operator only compares and selects, so it can take those of 8 and 16 bits."""
    if dtype.kind in "iu" and not (exact and dtype.itemsize <= 2):
        raise UnsupportedError(f"it computes on {dtype}, and activations are float or quantized")


def required(node: ir.Node, index: int, what: str) -> edit.Array:
    """An input that must be a constant."""
    if (values := edit.constant(edit.operand(node, index))) is None:
        raise UnsupportedError(f"its {what} must be constant")
    return values


class Builder:
    def __init__(self, graph: ir.Graph) -> None:
        self.ops: list[Op] = []
        self.inputs: list[Tensor] = []
        self.outputs: list[Tensor] = []
        self.ancestors: dict[Tensor, str] = {}  # the float that each quantized tensor was rounded from
        self.layer = ""  # the node being lowered
        self._views: dict[ir.Value, View] = {}
        self._names: dict[View, str] = {}
        self._arranged: dict[tuple[View, tuple[int, ...]], View] = {}
        self._fresh = Names(graph, "/").fresh
        self._unclaimed = {v.name for node in graph for v in node.outputs if not v.is_graph_output()}

    def bind(self, value: ir.Value, view: View) -> None:
        self._views[value] = view
        self._names.setdefault(view, value.name or "")

    def view(self, value: ir.Value | None) -> View:
        assert value is not None
        if value not in self._views:
            dtype = dtype_of(value)
            weights = Weights.of(value)
            assert weights is not None
            self._views[value] = constant(weights.real(), dtype)
        return self._views[value]

    def tensor(
        self,
        shape: Sequence[int],
        perm: Sequence[int] | None = None,
        name: str | None = None,
        *,
        dtype: np.dtype[Any] = FLOAT32,
        like: View | None = None,
    ) -> View:
        """A new tensor. With `like`, it has that view's type and quantization."""
        perm = range(len(shape)) if perm is None else perm
        tensor = Tensor(self._unique(name), dtype if like is None else like.dtype, tuple(shape), tuple(perm))
        if len(shape) > MAX_RANK or tensor.nbytes > MAX_TENSOR_BYTES:
            raise UnsupportedError(f"it needs a tensor past {MAX_RANK} axes or {MAX_TENSOR_BYTES:,} bytes")
        if like is not None and (like.tensor.scale or (like.scale, like.zero_point) != (1, 0)):
            tensor.scale, tensor.zero_point = like.scale, like.zero_point
        return tensor.whole()

    def copy(self, source: View, target: View) -> None:
        """Move values between views of one shape, converting them if their types or scales differ."""
        perm = layout.order(target)
        source, target = (layout.squeezed(view.transpose(perm)) for view in (source, target))
        if len(source.shape) > MAX_RANK:
            raise UnsupportedError(f"it rearranges more than {MAX_RANK} axes")
        same = layout.same_type(source, target)
        self.ops.append(
            Copy(self.layer, target, source) if same else formula.to_map(self.layer, target, Read(source))
        )

    def arranged(self, view: View, perm: Sequence[int]) -> View:
        """The same values, dense when their axes are taken in the order `perm`."""
        key = (view, tuple(perm))
        if view.transpose(perm).is_dense:
            return view
        if key not in self._arranged:
            if view.tensor.data is not None and view.size <= view.tensor.size:
                moved = constant(view.transpose(perm).values()).transpose(np.argsort(perm).tolist())
                self._arranged[key] = replace(moved, scale=view.scale, zero_point=view.zero_point)
            else:
                self._arranged[key] = self.tensor(view.shape, perm, self._names.get(view), like=view)
                self.copy(view, self._arranged[key])
        return self._arranged[key]

    def reshape(self, view: View, shape: Sequence[int], name: str | None = None) -> View:
        if result := layout.reshaped(view, shape):
            return result
        # Move as little as possible: keep each run of axes where it was, so that channels stay last.
        rank = layout.order(view).index
        runs = layout.matching_axes(view.shape, shape)
        runs.sort(key=lambda run: max(map(rank, [axis for axis in run[0] if view.strides[axis]] or run[0])))
        single = [axis for axis, size in enumerate(shape) if size == 1]
        result = self.tensor(shape, single + [axis for _, new in runs for axis in new], name, like=view)
        source = view.transpose([axis for old, _ in runs for axis in old])
        self.copy(source, self.reshape(result.transpose(result.tensor.perm), source.shape))
        return result

    def grouped(self, view: View, *groups: Sequence[int]) -> View:
        """With each group of axes merged into one."""
        shape = [math.prod(view.shape[axis] for axis in group) for group in groups]
        return self.reshape(view.transpose([axis for group in groups for axis in group]), shape)

    def compute(
        self,
        expression: Expression,
        shape: Sequence[int],
        name: str | None = None,
        *,
        dtype: np.dtype[Any] = FLOAT32,
    ) -> View:
        """A new tensor that holds `expression`, laid out like the largest tensor that it reads."""
        reads = [part.view for part in parts_of(expression) if isinstance(part, Read)]
        lead = max(reads, key=lambda view: (view.tensor.data is None, view.size), default=None)
        perm = layout.order(layout.broadcast(lead, shape)) if lead else None
        out = self.tensor(shape, perm, name, dtype=dtype)
        self.store(expression, out)
        return out

    def result(self, node: ir.Node, expression: Expression) -> View:
        """The node's first output, computed as `expression`."""
        out = node.outputs[0]
        return self.compute(expression, edit.dims(out), out.name, dtype=dtype_of(out))

    def store(self, expression: Expression, out: View) -> None:
        perm = out.tensor.perm
        op = formula.to_map(self.layer, out, self._shortened(expression, out.shape))
        inputs = [layout.broadcast(view, out.shape).transpose(perm) for view in op.inputs]
        self.ops.append(replace(op, out=out.transpose(perm), inputs=inputs))

    def _shortened(self, expression: Expression, shape: Sequence[int]) -> Expression:
        """`expression` within the limits of one Map, with what does not fit computed beforehand."""
        if formula.fits(expression):
            return expression
        short: dict[Expression, Expression] = {}
        for part in parts_of(expression):
            short[part] = part
            if isinstance(part, Call):
                arguments = [short[argument] for argument in part.arguments]
                while not formula.fits(call(part.function, *arguments)):
                    longest = max(arguments, key=lambda argument: len(parts_of(argument)))
                    arguments[arguments.index(longest)] = Read(self.compute(longest, shape))
                short[part] = call(part.function, *arguments)
        return short[expression]

    def _unique(self, name: str | None) -> str:
        """The first tensor that holds an ONNX value gets its name."""
        if name and name in self._unclaimed:
            self._unclaimed.remove(name)
            return name
        return self._fresh(name or self.layer)
