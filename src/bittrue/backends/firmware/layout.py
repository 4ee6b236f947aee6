"""Lays a Program out in flash and RAM."""

from collections.abc import Sequence
from dataclasses import dataclass

from bittrue.backends.firmware.channel_split import live_tensors, split
from bittrue.backends.firmware.steps import ConstantPool, Place, Step, aligned, encode, prepare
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


def lay_out(program: Program) -> Layout:
    """Plans the arena again, which changes the offsets of the Program's tensors."""
    from bittrue.compiler import memory  # `estimate` imports this package, and mostly needs no ONNX

    ports = {port.tensor: index for index, port in enumerate(program.inputs + program.outputs)}
    conversions = {port.conversion for port in program.inputs + program.outputs if not port.state}
    ops = split(program.ops, ports)
    arena_bytes = memory.plan(ops, ports)
    steps = [prepare(op) for op in ops]
    kinds = list(dict.fromkeys(type(op) for op in ops))
    pool, words = ConstantPool(), []
    ram, flash = dict.fromkeys((op.name for op in ops), 0), dict.fromkeys((op.name for op in ops), 0)
    for step, live in zip(steps, live_tensors(ops, ports), strict=True):
        op, before, scratch = step.op, len(pool.content), _lowest_gap(live, step.scratch_bytes)
        own = _words(step, kinds.index(type(op)), ports, pool)
        words.append([3 + len(own), scratch, int(op in conversions), *own])
        arena_bytes = max(arena_bytes, scratch + step.scratch_bytes)
        ram[op.name] = max(ram[op.name], step.scratch_bytes + sum(tensor.nbytes for tensor in live))
        flash[op.name] += len(pool.content) - before
    peaks = (max(sizes, key=sizes.__getitem__) for sizes in (ram, flash))
    return Layout(steps, kinds, words, bytes(pool.content), max(aligned(arena_bytes), 1), *peaks)


def _words(step: Step, operator: int, ports: dict[Tensor, int], pool: ConstantPool) -> list[int]:
    def place(view: View) -> tuple[Place, int]:
        if view.tensor in ports:
            return Place.PORT, ports[view.tensor]
        if view.tensor.data is None:
            return Place.ARENA, view.tensor.offset
        return Place.CONSTANTS, pool.add_tensor(view.tensor) if view in step.reads else 0

    words = encode(step.op, operator, place)
    return words + [x if isinstance(x, int) else pool.add(x) for x in step.recorded]


def _lowest_gap(taken: Sequence[Tensor], size: int) -> int:
    """The first offset in the arena with `size` free bytes."""
    start = 0
    for tensor in sorted(taken, key=lambda tensor: tensor.offset):
        if start + size <= tensor.offset:
            break
        start = max(start, aligned(tensor.offset + tensor.nbytes))
    return start
