import itertools

import numpy as np
import pytest

from bittrue.compiler import memory
from bittrue.program.ops import Copy
from bittrue.program.tensors import UINT8, Tensor


def copies(sizes, sources):
    tensors = [Tensor(f"t{i}", UINT8, (int(size),), (0,)) for i, size in enumerate(sizes)]
    return tensors, [Copy("copy", tensors[i + 1].whole(), tensors[j].whole()) for i, j in enumerate(sources)]


def test_a_chain_needs_room_for_two_neighbours():
    tensors, ops = copies([9999, 640, 1280, 320, 1280, 9999], range(5))
    assert memory.plan(ops, {tensors[0], tensors[-1]}) == 1280 + 640


@pytest.mark.parametrize("seed", range(20))
def test_tensors_that_are_live_together_never_overlap(seed):
    random = np.random.default_rng(seed)
    sources = [int(random.integers(max(i - 6, 0), i + 1)) for i in range(40)]
    tensors, ops = copies(random.integers(1, 3000, 41), sources)
    size = memory.plan(ops, {tensors[0]})
    last = {i: i - 1 for i in range(41)} | {source: step for step, source in enumerate(sources)}
    for i, j in itertools.combinations(range(1, 41), 2):
        a, b = tensors[i], tensors[j]
        assert last[i] < j - 1 or a.offset + a.nbytes <= b.offset or b.offset + b.nbytes <= a.offset
    assert all(t.offset % 64 == 0 and t.offset + t.nbytes <= size for t in tensors[1:])
    assert size < sum(t.nbytes for t in tensors) / 2
