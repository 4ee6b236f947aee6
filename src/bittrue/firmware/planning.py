"""Lays a Program out in flash and RAM."""

from collections.abc import Sequence
from dataclasses import dataclass

from bittrue.firmware import records, splitting
from bittrue.firmware.records import Place, Pool, Step, aligned
from bittrue.program import Program, Tensor, View
from bittrue.program.ops import Op


@dataclass(frozen=True)
class Layout:
    steps: list[Step]
    kinds: list[type[Op]]  # the operators that it uses
    words: list[list[int]]  # for each step, as runtime/firmware/device.c reads them
    constants: bytes
    arena_bytes: int
    ram_peak: str  # the layer that needs the most of the arena
    flash_peak: str  # and the one with the most constants

    @property
    def gemms(self) -> set[int]:
        return {place for step in self.steps for place in step.gemms}

    @property
    def depthwises(self) -> set[int]:
        return {place for step in self.steps for place in step.depthwises}


def lay_out(program: Program) -> Layout:
    """It gives the Program's tensors new offsets."""
    from bittrue.compiler import memory  # `estimate` imports this package, and mostly needs no ONNX

    ports = {port.tensor: index for index, port in enumerate(program.inputs + program.outputs)}
    conversions = {port.conversion for port in program.inputs + program.outputs if not port.state}
    ops = splitting.split(program.ops, ports)
    arena_bytes = memory.plan(ops, ports)
    steps = [records.prepared(op) for op in ops]
    kinds = list(dict.fromkeys(type(op) for op in ops))
    pool, words = Pool(), []
    ram, flash = dict.fromkeys((op.name for op in ops), 0), dict.fromkeys((op.name for op in ops), 0)
    for step, live in zip(steps, splitting.live_tensors(ops, ports), strict=True):
        op, before, room = step.op, len(pool.content), _lowest_gap(live, step.room)
        own = _words(step, kinds.index(type(op)), ports, pool)
        words.append([3 + len(own), room, int(op in conversions), *own])
        arena_bytes = max(arena_bytes, room + step.room)
        ram[op.name] = max(ram[op.name], step.room + sum(tensor.nbytes for tensor in live))
        flash[op.name] += len(pool.content) - before
    peaks = (max(sizes, key=sizes.__getitem__) for sizes in (ram, flash))
    return Layout(steps, kinds, words, bytes(pool.content), max(aligned(arena_bytes), 1), *peaks)


def _words(step: Step, operator: int, ports: dict[Tensor, int], pool: Pool) -> list[int]:
    def place(view: View) -> tuple[Place, int]:
        if view.tensor in ports:
            return Place.PORT, ports[view.tensor]
        if view.tensor.data is None:
            return Place.ARENA, view.tensor.offset
        return Place.CONSTANTS, pool.add_tensor(view.tensor) if view in step.reads else 0

    words = records.words_of(step.op, operator, place)
    return words + [x if isinstance(x, int) else pool.add(x) for x in step.recorded]


def _lowest_gap(taken: Sequence[Tensor], size: int) -> int:
    start = 0
    for tensor in sorted(taken, key=lambda tensor: tensor.offset):
        if start + size <= tensor.offset:
            break
        start = max(start, aligned(tensor.offset + tensor.nbytes))
    return start
