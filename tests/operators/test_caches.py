"""How streaming models keep their past: scatters, sliding windows, and convolutions that make one row."""

import graphs
import numpy as np
import pytest

import bittrue
from bittrue.program import ops


def checked(model, **given):
    artifact, feeds = bittrue.compile(model), graphs.random_feeds(model) | given
    actual = graphs.run_everywhere(artifact, feeds)
    for name, expected in graphs.reference(model, feeds).items():
        assert graphs.sqnr(actual[name], expected) > 120, name
    return artifact.select().ops


def scatter(reduction):
    return graphs.parse(f"""(float[4, 5, 3] x, int64[2, 2, 2] i, float[2, 2, 3] u) => (float[4, 5, 3] y) {{
        y = ScatterND <reduction = "{reduction}"> (x, i, u) }}""")


@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max", "min"])
def test_a_scatter_by_indices_that_arrive_with_the_input(reduction):
    repeated = [3, 4] if reduction != "none" else [2, 2]
    checked(scatter(reduction), i=np.int64([[[3, 4], [0, -2]], [repeated, [-3, 0]]]))


@pytest.mark.parametrize("engine", ["native", "simulator"])
def test_an_index_outside_its_axis_ends_the_run(engine):
    feeds = graphs.random_feeds(model := scatter("none")) | {"i": np.full((2, 2, 2), 4)}
    with pytest.raises(bittrue.BittrueError, match="index 4 is outside its axis of size 4"):
        bittrue.Runner(bittrue.compile(model), engine).run(feeds)


def test_constant_indices_of_no_pattern():
    order = np.random.default_rng(0).permutation(40)[:30, None]
    text = "(float[40, 2] x, float[30, 2] u) => (float[40, 2] y) { y = ScatterND(x, i, u) }"
    assert ops.Scatter in map(type, checked(graphs.parse(text, i=order)))


def test_a_cache_moves_once_and_a_dilated_window_reads_only_its_rows():
    text = """(float[1, 16, 1, 33] x, float[2, 1, 16, 12, 33] cache)
        => (float[1, 16, 1, 33] y, float[2, 1, 16, 12, 33] later) {
        own = Gather(cache, one)
        past = Slice(own, two, twelve, two)
        both = Concat <axis = 2> (past, x)
        y = ConvTranspose <group = 16, dilations = [5, 1], pads = [10, 1, 10, 1]> (both, w)
        kept = Slice(both, ones, twelve, two)
        patched = ScatterND(own, box, kept)
        whole = Unsqueeze(patched, ones)
        later = ScatterND(cache, second, whole)
    }"""
    box = np.moveaxis(np.indices((1, 16, 10, 33)), 0, -1) + np.int64([0, 0, 2, 0])
    numbers = {"one": 1, "ones": [1], "two": [2], "twelve": [12], "second": [[1]]}
    steps = checked(
        graphs.parse(text, w=(16, 1, 3, 3), box=box, **{k: np.int64(v) for k, v in numbers.items()})
    )
    assert sum(op.macs for op in steps) == 16 * 33 * 9
    assert sum(op.out.size for op in steps) <= (2 * 12 + 3 + 2) * 16 * 33


@pytest.mark.parametrize("seed", range(24))
def test_windows_that_overhang_their_input(seed):
    random = np.random.default_rng(seed)
    size, kernel, dilations, strides = random.integers(1, 5, (4, 2))
    spare = (kernel - 1) * dilations
    kind = "ConvTranspose" if seed % 2 else "Conv"
    total = random.integers(0, size + spare) if seed % 2 else np.maximum(spare + 1 - size, 0) + strides // 2
    before = random.integers(0, total + 1)
    attributes = {
        "dilations": dilations,
        "strides": strides ** (1 - seed % 2),
        "pads": np.r_[before, total - before],
    }
    listed = ", ".join(f"{name} = {value.tolist()}" for name, value in attributes.items())
    text = f"(float{[2, 3, *size.tolist()]} x) => (float[A, B, C, D] y) {{ y = {kind} <{listed}> (x, w, b) }}"
    checked(graphs.parse(text, w=(3, 3, *kernel), b=(3,)))


def test_a_conv_computes_only_what_the_slices_after_it_take():
    text = """(float[1, 2, 40] x) => (float[1, 3, 3] y, float[1, 3, 3] z) {
        all = Conv <strides = [3], dilations = [2]> (x, w)
        y = Slice(all, two, five, two)  z = Slice(all, seven, two, two, back) }"""
    numbers = {"two": [2], "five": [5], "seven": [7], "back": [-2]}
    steps = checked(graphs.parse(text, w=(3, 2, 4), **{k: np.int64(v) for k, v in numbers.items()}))
    assert sum(op.macs for op in steps) == 6 * 3 * 2 * 4


def test_sliding_windows_and_reflected_edges_need_no_lookup():
    text = """(float[2, 9] x) => (float[2, 3, 12] y) {
        padded = Pad <mode = "reflect"> (x, pads)  y = Gather <axis = 1> (padded, windows) }"""
    model = graphs.parse(text, pads=np.int64([0, 3, 0, 2]), windows=np.arange(3)[:, None] + np.arange(12))
    assert ops.Gather not in map(type, checked(model))
