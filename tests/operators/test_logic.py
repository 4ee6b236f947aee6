"""Operators whose conformance cases have bool ports, tested here on every awkward float."""

import numpy as np
import pytest
from graphs import parse

import bittrue
from bittrue.program.ops import Map

MAGNITUDES = [0, 1e-45, 1e-38, 0.49999997, 0.5, 1, 1.0000001, 1.5, 2.5, 2**23 - 0.5, 2**23 + 1, 3e38, np.inf]
VALUES = np.float32([*MAGNITUDES, *np.negative(MAGNITUDES), np.nan])
A, B = VALUES[:, None], VALUES[None, :]
AS_BOOLS = "p = Cast<to=9>(a) q = Cast<to=9>(b)"


@pytest.mark.parametrize("engine", ["native", "simulator"])
@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("r = Greater(a, b)", A > B),
        ("r = GreaterOrEqual(a, b)", A >= B),
        ("r = Less(a, b)", A < B),
        ("r = LessOrEqual(a, b)", A <= B),
        ("r = Equal(a, b)", A == B),
        ("n = IsNaN(a) r = Not(n)", ~np.isnan(A)),
        (f"{AS_BOOLS} r = And(p, q)", np.logical_and(A, B)),
        (f"{AS_BOOLS} r = Or(p, q)", np.logical_or(A, B)),
        (f"{AS_BOOLS} r = Xor(p, q)", np.logical_xor(A, B)),
        ("c = Less(a, b) r = Where(c, a, b)", np.where(A < B, A, B)),
        ("c = Less(a, b) r = Where(c, b, a)", np.where(A < B, B, A)),
        ("r = Where(mask, a, b)", np.where(np.eye(len(VALUES)), A, B)),
        ("r = Round(a)", np.rint(A)),
        ("r = Sign(a)", np.sign(A) + 0),  # either zero gives +0
    ],
)
def test_exact(body, expected, engine):
    ports = f"(float[{A.size},1] a, float[1,{B.size}] b) => (float[] y)"
    model = parse(f"{ports} {{ {body} y = Cast<to=1>(r) }}", mask=np.eye(len(VALUES), dtype=bool))
    y = bittrue.Runner(bittrue.compile(model), engine).run({"a": A, "b": B})["y"]
    np.testing.assert_array_equal(y, expected)
    np.testing.assert_array_equal(np.signbit(y[y == 0]), np.signbit(expected[y == 0]))


@pytest.mark.parametrize("engine", ["native", "simulator"])
def test_between_bytes_they_are_a_table(engine):
    body = """x = DequantizeLinear(q, half) r = Round(x) s = Sign(x) e = Equal(r, x) l = LessOrEqual(x, low)
              c = Or(e, l) w = Where(c, s, r) y = QuantizeLinear(w, half, zero)"""
    constants = {"half": np.float32(0.5), "low": np.float32(-7.5), "zero": np.int8(0)}
    model = parse(f"(int8[200] q) => (int8[200] y) {{ {body} }}", **constants)
    artifact, q = bittrue.compile(model), np.arange(-100, 100, dtype=np.int8)
    assert Map not in {type(op) for op in artifact.select().ops}
    expected = 2 * np.where((q % 2 == 0) | (q <= -15), np.sign(q), np.rint(q / 2))
    np.testing.assert_array_equal(bittrue.Runner(artifact, engine).run({"q": q})["y"], expected)
