"""Every operator that computes a size gives ONNX Runtime's, in old opsets and new."""

import itertools

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from graphs import parse, random_feeds, reference, sqnr

import bittrue
from bittrue import BittrueError, graph
from bittrue.graph import shapes
from bittrue.graph.passes import explicit_attributes

f32, i64 = np.float32, np.int64


def model_of(body, opset=21, size=(10, 10), **weights):
    return parse(f"(float[1,1,{size[0]},{size[1]}] x) => (float[] y) {{ {body} }}", opset, **weights)


def assert_as_reference(model):
    feeds = random_feeds(model)
    y = bittrue.Runner(bittrue.compile(model)).run(feeds)["y"]
    np.testing.assert_allclose(y, reference(model, feeds)["y"], atol=1e-5, strict=True)
    return y


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (10, "Resize<{}>(x, k)"),
        (11, "Resize<{}>(x, e, k)"),
        (13, "Resize<{}>(x, , k)"),
        (22, "Resize<{}>(x, , k)"),
    ],
)
def test_ten_times_seven_tenths_is_seven(opset, body, mode):
    model = model_of("y = " + body.format(f'mode="{mode}"'), opset, e=f32([]), k=f32([1, 1, 0.7, 0.7]))
    assert assert_as_reference(model).shape == (1, 1, 7, 7)
    onnx.checker.check_model(ir.to_proto(graph.load(model)), full_check=True)  # other tools infer 7 too


@pytest.mark.parametrize(
    ("opset", "body", "scales", "shape"),
    [
        (7, "y = Upsample<scales=[1.0,1.0,1.3,2.3]>(x)", (), (13, 23)),
        (9, 'y = Upsample<mode="linear">(x, k)', (1, 1, 2.3, 1.05), (23, 10)),
        (10, "y = Resize(x, k)", (1, 1, 0.9, 3), (9, 30)),
        (13, 'y = Resize<mode="linear">(x, , k)', (1, 1, 1.05, 1), (10, 10)),
        (18, 'y = Resize<mode="linear", axes=[3,2]>(x, , k)', (0.7, 0.55), (5, 7)),
        (13, 'y = Resize<mode="linear">(x, , k)', (1, 1, 0.7, 1.05), (7, 10)),
        (13, "r = Resize(x, , k) y = Flatten<axis=0>(r)", (1, 1, 0.7, 0.55), (1, 35)),
    ],
)
def test_fractional_scales(opset, body, scales, shape):
    assert assert_as_reference(model_of(body, opset, k=f32(scales))).shape[-2:] == shape


@pytest.mark.parametrize("scales", [(0.7, 0.7), (0.7, 0.55)])
def test_a_resize_whose_size_others_rely_on_is_quantized(scales):
    model = model_of(
        "c = Conv(x, w) r = Resize(c, , k) a = Concat<axis=1>(r, b) y = Conv(a, v)",
        w=(2, 1, 1, 1), k=f32([1, 1, *scales]), b=(1, 1, 7, int(10 * scales[1])), v=(2, 3, 1, 1),
    )  # fmt: skip
    for axis in model.graph.input[0].type.tensor_type.shape.dim[2:]:
        axis.dim_param = "side"  # or ONNX Runtime infers 6 too, and refuses the Concat
    x = np.random.default_rng(0).standard_normal((8, 1, 10, 10), f32)
    y = bittrue.Runner(bittrue.compile(model, x, shapes={"x": (1, 1, 10, 10)})).run({"x": x[:1]})["y"]
    assert sqnr(y, reference(model, {"x": x[:1]})["y"]) > 30


@pytest.mark.parametrize(
    "coordinates", ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
)
def test_every_way_to_find_a_pixel(coordinates):
    roundings = ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
    for mode in ('mode="linear"', *(f'nearest_mode="{rounding}"' for rounding in roundings)):
        body = f'y = Resize<{mode}, coordinate_transformation_mode="{coordinates}">(x, , k)'
        for scales in ((2.5, 1.5), (0.1, 0.7)):
            assert_as_reference(model_of(body, size=(12, 11), k=f32([1, 1, *scales])))


def test_a_tie_that_float32_just_misses_is_a_tie():
    body = (
        'y = Resize<nearest_mode="round_prefer_ceil", coordinate_transformation_mode="asymmetric">(x, , , n)'
    )
    x = np.arange(10, dtype=f32).reshape(1, 1, 1, 10)
    y = bittrue.Runner(bittrue.compile(model_of(body, size=(1, 10), n=i64([1, 1, 1, 24])))).run({"x": x})["y"]
    assert y.ravel().tolist() == [min((20 * i + 24) // 48, 9) for i in range(24)]


@pytest.mark.parametrize("op", ["MaxPool<", "AveragePool<", "AveragePool<count_include_pad=1,", "LpPool<"])
def test_ceil_mode(op):
    for kernel, stride in itertools.product((2, 3), (2, 3, 4)):
        window = f"kernel_shape=[{kernel},{kernel}], strides=[{stride},{stride}], pads=[1,0,1,1]"
        assert_as_reference(model_of(f"y = {op} {window}, ceil_mode=1>(x)", 19, (9, 10)))


@pytest.mark.parametrize(
    ("start", "limit", "delta", "count"), [(0, 1, 0.1, 10), (0.1, 10.1, 1, 11), (1, 0, -0.3, 4)]
)
def test_range(start, limit, delta, count):
    model = model_of(
        "r = Range(a, b, d) y = Add(x, r)", size=(1, 1), a=f32(start), b=f32(limit), d=f32(delta)
    )
    assert assert_as_reference(model).size == count


@pytest.mark.parametrize("end", [2**31 - 1, 2**63 - 1, -(2**63), -11])
def test_a_slice_back_to_the_start(end):
    model = model_of("y = Slice(x, a, b, c, d)", a=i64([99]), b=i64([end]), c=i64([3]), d=i64([-3]))
    assert assert_as_reference(model).shape == (1, 1, 10, 4)


@pytest.mark.parametrize(
    ("body", "shape"),
    [
        ("a, b, y = Split<axis=3, num_outputs=3>(x)", (1, 1, 10, 2)),
        ("y = Squeeze(x, none)", (10, 10)),
        ("y = ReduceSum<keepdims=0>(x, none)", ()),
        ("y = ConvTranspose<strides=[3,2], output_padding=[2,1], pads=[1,0,0,2]>(x, w)", (1, 1, 31, 20)),
    ],
)
def test_other_sizes(body, shape):
    assert assert_as_reference(model_of(body, none=i64([]), w=(1, 1, 3, 3))).shape == shape


def test_a_size_on_which_the_standard_and_the_reference_differ_is_an_error():
    model = model_of(
        't = ConvTranspose<strides=[2,2], auto_pad="SAME_UPPER">(x, w) y = ReduceMax(t)', w=(1, 1, 1, 1)
    )
    with pytest.raises(BittrueError, match=r"'make_t' .* \[1, 1, 20, 20\] .* \[1, 1, 19, 19\]"):
        graph.load(model)


def test_a_wrong_size_is_found_even_if_no_pass_ran_and_no_output_shows_it(monkeypatch):
    monkeypatch.setattr(explicit_attributes, "resolve_size", lambda editor, node: False)
    monkeypatch.setattr(shapes, "disputed_shape", lambda node: None)
    with pytest.raises(BittrueError, match=r"'make_r' .* \[1, 1, 6, 6\] .* \[1, 1, 7, 7\]"):
        graph.load(model_of("r = Resize(x, , k) y = GlobalMaxPool(r)", k=f32([1, 1, 0.7, 0.7])))
