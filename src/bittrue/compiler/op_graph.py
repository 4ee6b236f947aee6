"""A Program's operators as a graph that passes can rewrite."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable

from bittrue.compiler import layout
from bittrue.program import Tensor, View
from bittrue.program.ops import Op


class OpGraph:
    """Operators in order, with who writes and reads each tensor."""

    def __init__(self, ops: Iterable[Op], ports: Collection[Tensor]) -> None:
        self._ports = ports
        self._slots: list[list[Op]] = [[op] for op in ops]
        self._slot_of: dict[Op, list[Op]] = {}
        self.writers: defaultdict[Tensor, dict[Op, None]] = defaultdict(dict)
        self.readers: defaultdict[Tensor, dict[Op, None]] = defaultdict(dict)
        for slot in self._slots:
            self._add(slot[0], slot)

    @property
    def ops(self) -> list[Op]:
        return [op for slot in self._slots for op in slot]

    def private_writers(self, view: View, reader: Op) -> list[Op]:
        """The writers of a tensor that only `reader` needs, and only through this view of all of it."""
        tensor = view.tensor
        if tensor in self._ports or len(self.readers[tensor]) > 1 or not layout.is_whole(view):
            return []
        if any(other.tensor is tensor and other != view for other in reader.reads()):
            return []
        return list(self.writers[tensor])

    def private_writer(self, view: View, reader: Op) -> Op | None:
        writers = self.private_writers(view, reader)
        return writers[0] if len(writers) == 1 else None

    def replace(self, old: Op, *new: Op) -> None:
        slot = self._slot_of.pop(old)
        at = slot.index(old)
        slot[at : at + 1] = new
        del self.writers[old.out.tensor][old]
        for view in old.reads():
            self.readers[view.tensor].pop(old, None)
        for op in new:
            self._add(op, slot)

    def drop_unread(self, tensor: Tensor) -> None:
        """Remove its writers, if it has lost its readers."""
        if not self.readers[tensor] and tensor not in self._ports:
            for op in list(self.writers[tensor]):
                self.replace(op)

    def rewrite(self, rule: Callable[["OpGraph", Op], bool], *, forwards: bool = False) -> None:
        """Apply `rule` until it declines, from the last operator back, so that a chain folds in one sweep."""
        for slot in self._slots if forwards else reversed(self._slots):
            while any(rule(self, op) for op in reversed(slot)):
                pass

    def _add(self, op: Op, slot: list[Op]) -> None:
        self._slot_of[op] = slot
        self.writers[op.out.tensor][op] = None
        for view in op.reads():
            self.readers[view.tensor][op] = None
