"""Places tensors in one arena, where those that are never live together share memory."""

from collections.abc import Collection, Sequence

from bittrue.core.errors import BittrueError
from bittrue.core.limits import MAX_ARENA_BYTES
from bittrue.program.ops import Op
from bittrue.program.tensors import Tensor

ALIGNMENT = 64


def lifetimes(ops: Sequence[Op], ports: Collection[Tensor]) -> dict[Tensor, range]:
    """The steps at which each tensor of the arena is live."""
    lives: dict[Tensor, range] = {}
    for step, op in enumerate(ops):
        for tensor in (view.tensor for view in op.views() if view):
            if tensor.data is None and tensor not in ports:
                lives[tensor] = range(lives[tensor].start if tensor in lives else step, step + 1)
    return lives


def plan(ops: Sequence[Op], ports: Collection[Tensor]) -> int:
    """Set each tensor's offset, and return the arena's size."""
    lives = lifetimes(ops, ports)
    taken: list[list[tuple[int, int]]] = [[] for _ in ops]
    size = 0
    # The large ones first, each in the lowest gap: small ones then fill what is left.
    for tensor in sorted(lives, key=lambda tensor: -tensor.nbytes):
        length = -(-tensor.nbytes // ALIGNMENT) * ALIGNMENT
        tensor.offset = 0
        for start, end in sorted({span for step in lives[tensor] for span in taken[step]}):
            if tensor.offset + length <= start:
                break
            tensor.offset = max(tensor.offset, end)
        for step in lives[tensor]:
            taken[step].append((tensor.offset, tensor.offset + length))
        size = max(size, tensor.offset + length)
        if size > MAX_ARENA_BYTES:
            raise BittrueError(
                f"with tensor {tensor.name!r}, the model needs more than {MAX_ARENA_BYTES:,} bytes of "
                "activations at once. Use a smaller --shape or --batch."
            )
    return size
