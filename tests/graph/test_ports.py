"""--shape, --dim, --batch and --outputs."""

import numpy as np
import pytest
from graphs import parse, random_feeds, reference

import bittrue
from bittrue import BittrueError, Runner, graph

DYNAMIC = parse("(float[N,3,H,W] x, float[N,3,1,1] k) => (float[] y) { r = Relu(x) y = Add(r, k) }")


def test_shapes_fix_the_input_and_a_dynamic_batch_becomes_one():
    loaded = graph.load(DYNAMIC, shapes={"x": (1, 3, 5, 6)})
    assert [value.shape for value in loaded.graph.inputs] == [(1, 3, 5, 6), (1, 3, 1, 1)]
    assert loaded.graph.outputs[0].shape == (1, 3, 5, 6)


def test_a_batch_given_in_one_shape_reaches_the_other_inputs():
    loaded = graph.load(DYNAMIC, shapes={"x": (2, 3, 5, 6)})
    assert loaded.graph.inputs[1].shape == (2, 3, 1, 1)


def test_a_named_size_reaches_every_input_that_has_it():
    loaded = graph.load(DYNAMIC, dims={"N": 2, "H": [5, 4], "W": 6})
    assert [value.shape for value in loaded.graph.inputs] == [(2, 3, 5, 6), (2, 3, 1, 1)]


def test_a_named_batch_reaches_an_input_that_calls_it_otherwise():
    model = parse("(float[s1,L] x, float[s2,L] k) => (float[] y) { y = Add(x, k) }")
    runner = Runner(bittrue.compile(model, dims={"s1": [1, 3], "L": 4}))
    assert [(info.shape, info.axes) for info in runner.inputs] == [((3, 4), ("s1", "L"))] * 2


def test_outputs_cut_the_graph_and_the_inputs_that_fed_the_rest():
    loaded = graph.load(DYNAMIC, shapes={"x": (1, 3, 5, 6)}, outputs=["r"])
    assert [value.name for value in (*loaded.graph.inputs, *loaded.graph.outputs)] == ["x", "r"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "--shape x=1,3,SIZE,SIZE"),
        ({"shapes": {"X": (1,)}}, "no input 'X'"),
        ({"shapes": {"x": (1, 3, 5)}}, "Give 4 sizes"),
        ({"shapes": {"x": (1, 3, 0, 5)}}, "1 or more"),
        ({"shapes": {"x": (1, 3, 5, 5)}, "batch": 2}, "contradicts"),
        ({"shapes": {"x": (1, 2, 5, 5)}}, "'make_y' .Add. is not valid"),
        ({}, "--dim H=SIZE --dim W=SIZE, or with"),
        ({"dims": {"H": 5}}, "with --dim W=SIZE, or with --shape x=1,3,5,SIZE"),
        ({"dims": {"h": 5}}, "no size named 'h'. Its names are 'N', 'H', 'W'"),
        ({"dims": {"H": 0}}, "whole sizes from 1"),
        ({"dims": {"H": "5"}}, "whole sizes from 1"),
        ({"dims": {"H": []}}, "whole sizes from 1"),
        ({"dims": {"H": range(1, 8), "W": range(1, 8)}}, "49 plans"),
        ({"dims": {"N": 2, "H": 5, "W": 5}, "batch": 3}, "N=2 contradicts --batch 3"),
        ({"dims": {"H": 4}, "shapes": {"x": (1, 3, 5, 5)}}, "H=4 contradicts --shape x"),
        ({"batch": 0}, "1 or more"),
        ({"outputs": ["rr"]}, "Did you mean 'r'"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(BittrueError, match=message):
        graph.load(DYNAMIC, **options)


@pytest.mark.parametrize("declared", ["1", "N"])
@pytest.mark.parametrize(
    ("body", "target"),
    [
        ("y = Reshape(x, t)", [1, -1]),
        ("y = Reshape(x, t)", [1, 24]),
        ("y = Reshape(x, t)", [-1, 24]),
        ("y = Reshape(x, t)", [2, 12]),
        ("y = Resize(x, , , t)", [1, 2, 6, 8]),
    ],
)
def test_a_batch_equals_separate_runs(declared, body, target):
    model = parse(f"(float[{declared},2,3,4] x) => (float[] y) {{ {body} }}", t=np.int64(target))
    loaded = graph.load(model, batch=3)
    x = random_feeds(loaded)["x"]
    singles = [reference(model, {"x": sample[None]})["y"] for sample in x]
    np.testing.assert_array_equal(reference(loaded, {"x": x})["y"], np.concatenate(singles))


@pytest.mark.parametrize(
    "body", ["y = Reshape(x, t)", "y = ReduceSum(x)", "r = Reshape(x, u) y = Softmax<axis=0>(r)"]
)
def test_a_batch_that_would_mix_samples_is_refused_with_the_node(body):
    model = parse(f"(float[1,2,3,4] x) => (float[] y) {{ {body} }}", t=np.int64([2, -1]), u=np.int64([1, 24]))
    with pytest.raises(BittrueError, match=r"from 1 to 3.*node 'make_"):
        graph.load(model, batch=3)


def test_a_batch_too_large_to_run_is_checked_at_a_smaller_one():
    text = "(float[1,512,512] x) => (float[] y) {{ r = Reshape(x, t) y = Softmax<axis={}>(r) }}"
    apart, mixed = (parse(text.format(axis), t=np.int64([1, -1])) for axis in (1, 0))
    assert graph.load(apart, batch=1000).graph.outputs[0].shape == (1000, 512 * 512)
    with pytest.raises(BittrueError, match="separate runs"):
        graph.load(mixed, batch=1000)


def resized(body, shape, declared="1,4,8,8", output="", **weights):
    model = parse(f"(float[{declared}] x) => (float[{output}] y) {{ {body} }}", **weights)
    return graph.load(model, shapes={"x": shape}).graph.outputs[0].shape


POOL = "p = AveragePool<kernel_shape=[8,8], strides=[8,8]>(x)"


@pytest.mark.parametrize(
    ("body", "target", "shape", "named"),
    [
        (f"{POOL} r = Reshape(p, t) y = Softmax(r)", [-1, 4], (1, 4, 16, 16), "make_p.*make_r.*4 rows"),
        (f"{POOL} r = Reshape(p, t) y = Softmax(r)", [-1, 4], (2, 4, 16, 16), "make_r"),
        (f"{POOL} y = Flatten(p)", [], (1, 4, 16, 16), "make_p"),
        (f"{POOL} y = Squeeze(p)", [], (1, 4, 16, 16), "make_y"),
        ("y = Reshape(x, t)", [-1, 256], (1, 4, 16, 16), "make_y.*4 rows"),
        ("y = Reshape(x, t)", [1, -1, 64], (1, 4, 16, 16), "make_y.*mixes"),
        ("y = Reshape(x, t)", [1, 2, 2, 8, 8], (1, 4, 4, 16), "make_y.*mixes"),
    ],
)
def test_a_shape_that_a_fixed_size_would_scramble_is_refused_with_the_node(body, target, shape, named):
    with pytest.raises(BittrueError, match=f"does not allow this --shape.*{named}"):
        resized(body, shape, t=np.int64(target))


@pytest.mark.parametrize("batch", ["1", "N"])
def test_dynamic_sizes_do_not_excuse_more_rows_than_the_file_declares(batch):
    options = {"declared": f"{batch},4,H,W", "output": f"{batch},4", "t": np.int64([-1, 4])}
    assert resized(f"{POOL} y = Reshape(p, t)", (1, 4, 8, 8), **options) == (1, 4)
    with pytest.raises(BittrueError, match=r"make_y.*4 rows"):
        resized(f"{POOL} y = Reshape(p, t)", (1, 4, 16, 16), **options)


@pytest.mark.parametrize(
    ("body", "target", "declared", "shape", "expected"),
    [
        ("p = GlobalAveragePool(x) y = Reshape(p, t)", [-1, 4], "1,4,8,8", (1, 4, 16, 16), (1, 4)),
        ("y = Reshape(x, t)", [1, 4, -1], "1,4,8,8", (1, 4, 16, 6), (1, 4, 96)),
        ("y = Reshape(x, t)", [-1, 4], "1,8,8,12", (1, 3, 5, 12), (45, 4)),
        ("y = Reshape(x, t)", [1, -1, 4], "1,1,1,12", (1, 2, 2, 12), (1, 12, 4)),
        ("y = Reshape(x, t)", [-1, 4], "1,1,4", (1, 9, 4), (9, 4)),
    ],
)
def test_a_shape_that_the_graph_allows(body, target, declared, shape, expected, caplog):
    assert resized(body, shape, declared, t=np.int64(target)) == expected
    assert not caplog.records


@pytest.mark.parametrize("body", [f"{POOL} y = Relu(p)", "p = Slice(x, a, b, c) y = Relu(p)"])
def test_a_node_that_no_longer_sees_its_whole_input_is_noted(body, caplog):
    resized(body, (1, 4, 12, 12), a=np.int64([1]), b=np.int64([8]), c=np.int64([2]))
    assert "'make_p'" in caplog.text
