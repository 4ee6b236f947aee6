"""Layers that run together, band by band, give the bytes of layers that run in turn."""

import numpy as np
import pytest
from programs import VIA, port, random_values

from bittrue import Runner
from bittrue.compiler.memory import plan
from bittrue.engines.native import isas
from bittrue.program import Artifact, Port, Program, constant
from bittrue.program.ops import Conv, Pool, Reduction
from bittrue.program.tensors import FLOAT32, INT8, INT16, UINT8


class Net:
    def __init__(self, rng, dtype, *shape):
        self.rng, self.dtype, self.ops = rng, dtype, []
        self.x = self.last = self.tensor(shape)

    def tensor(self, shape):
        return port(
            f"t{len(self.ops)}_{shape}", (1, *shape), self.dtype, zero_point=100 * (self.dtype == UINT8)
        )

    def window(self, channels, kernel, stride, dilation, pads):
        reach = (kernel - 1) * dilation + 1
        pads = pads or (reach // 2,) * 4
        sizes = [(self.last.shape[1 + i] + pads[i] + pads[2 + i] - reach) // stride + 1 for i in (0, 1)]
        window = {"strides": (stride,) * 2, "dilations": (dilation,) * 2, "pads": pads}
        return self.tensor((*sizes, channels)), window

    def conv(self, channels, kernel=1, stride=1, dilation=1, groups=1, pads=None, residual=None):
        out, window = self.window(channels, kernel, stride, dilation, pads)
        shape = (channels, kernel, kernel, self.last.shape[3] // groups)
        weights = constant(self.rng.integers(-30, 31, shape), FLOAT32 if self.dtype == FLOAT32 else INT8)
        multiplier = constant(np.full(channels, 1 / 20 / np.sqrt(np.prod(shape[1:]))), FLOAT32)
        self.ops.append(Conv("conv", out, self.last, weights, multiplier, residual=residual, **window))
        self.last = out

    def pool(self, kernel, stride, reduction):
        out, window = self.window(self.last.shape[3], kernel, stride, 1, None)
        self.ops.append(
            Pool("pool", out, self.last, kernel=(kernel, kernel), ceil=False, reduction=reduction, **window)
        )
        self.last = out

    def block(self, wide, narrow, kernel=3, stride=1, dilation=1, pads=None):
        source = self.last
        self.conv(wide)
        self.conv(wide, kernel, stride, dilation, wide, pads)
        self.conv(narrow, residual=source if source.shape == (*self.last.shape[:3], narrow) else None)

    def artifact(self):
        arena_bytes = plan(self.ops, [self.x.tensor, self.last.tensor])
        return Artifact(
            [Program("test", [Port(self.x.tensor)], [Port(self.last.tensor)], self.ops, arena_bytes)]
        )

    def check(self, thread_counts):
        artifact, feeds = self.artifact(), {self.x.tensor.name: random_values(self.rng, self.x)}
        (expected,) = Runner(artifact, "simulator").run(feeds).values()
        assert len(np.unique(expected)) > 20
        for isa in [None] if VIA else isas():
            for threads in thread_counts:
                with Runner(artifact, isa=isa, threads=threads, via=VIA) as runner:
                    (actual,) = runner.run(feeds).values()
                assert actual.tobytes() == expected.tobytes(), f"{isa or VIA} on {threads} threads"


@pytest.mark.parametrize("seed", range(24))
def test_random_networks(seed):
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    net = Net(
        rng, pick(UINT8, UINT8, INT16, FLOAT32), int(rng.integers(60, 200)), pick(8, 13, 24), pick(3, 8, 16)
    )
    for _ in range(4):
        channels, stride, kind = net.last.shape[3], pick(1, 1, 1, 2), rng.integers(5)
        if kind < 2:  # some windows lie wholly in the padding
            pads = pick(None, None, (0, 4, 1, 4), (40, 4, 40, 4))
            net.block(pick(24, 40, 72), pick(channels, 8, 20), pick(3, 3, 5), stride, pick(1, 1, 2), pads)
        elif kind == 2:
            net.conv(channels, pick(2, 3), stride, groups=channels)
            net.conv(pick(8, 16))
        elif kind == 3:
            net.conv(pick(4, 12), pick(1, 3), stride, groups=pick(1, 1 + (channels % 2 == 0)))
        else:
            net.pool(pick(2, 3), stride, pick(Reduction.MAX, Reduction.MEAN))
    net.check([2, 3, 5])


def test_an_output_that_the_arena_puts_on_the_chains_input_moves():
    net = Net(np.random.default_rng(0), UINT8, 150, 24, 16)
    for _ in range(6):
        net.conv(16, 3, groups=16)
        net.conv(16)
    net.check([2])
    places = [op.out.tensor.offset for op in net.ops[:-1]]
    assert places[2:] == places[:-2]


def test_one_thread_takes_tensors_that_outgrow_the_cache_in_bands():
    net = Net(np.random.default_rng(0), FLOAT32, 51, 30, 4)
    net.block(48, 4)
    assert sum(op.out.tensor.nbytes for op in net.ops[:2]) > 512 << 10
    net.check([1])
