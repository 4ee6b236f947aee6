"""Long float sums, in stages.

An operator adds in order, and each step rounds at the size of the total so far: a million times 0.1 comes out
1% too large. Sums of sums keep the steps few.
"""

import math

from bittrue.compiler import formula, layout
from bittrue.compiler.formula import Read
from bittrue.compiler.lowering.builder import Builder
from bittrue.program import View
from bittrue.program.ops import Reduce, Reduction

LONG = 1024  # a Reduce or a Pool of more terms than this goes in stages
STAGE = 256  # of at most this many
LONG_PRODUCT = 16384  # likewise for a product, where stages cost time
PRODUCT_STAGE = 1024


def reduce_into(b: Builder, out: View, x: View, how: Reduction) -> None:
    """(outer, n, inner) to (outer, inner)."""
    if how in (Reduction.SUM, Reduction.MEAN) and x.shape[1] > LONG:
        _staged(b, out, x, how)
    else:
        b.ops.append(Reduce(b.layer, out, x, how))


def _staged(b: Builder, out: View, x: View, how: Reduction) -> None:
    """Term i goes to partial sum i % lanes, so that the partial sums fill vectors and divide over threads."""
    outer, n, inner = x.shape
    if n <= STAGE:
        b.ops.append(Reduce(b.layer, out, x, how))
        return
    most = min(STAGE, math.isqrt(n))
    rows = next((rows for rows in range(most, most // 4, -1) if n % rows == 0), most)
    lanes, rest = divmod(n, rows)
    if rest and how == Reduction.MEAN:  # only equal parts have the mean of their means
        total = b.tensor(out.shape)
        _staged(b, total, x, Reduction.SUM)
        b.ops.append(formula.to_map(b.layer, out, Read(total) / n))
        return
    partial = b.tensor((outer, lanes + bool(rest), inner))
    even = b.reshape(layout.sliced(x, 1, range(rows * lanes)), (outer, rows, lanes * inner))
    sums = b.reshape(layout.sliced(partial, 1, range(lanes)), (outer, lanes * inner))
    b.ops.append(Reduce(b.layer, sums, even, how))
    if rest:
        last = b.reshape(layout.sliced(partial, 1, range(lanes, lanes + 1)), (outer, inner))
        b.ops.append(Reduce(b.layer, last, layout.sliced(x, 1, range(n - rest, n)), how))
    _staged(b, out, partial, how)
