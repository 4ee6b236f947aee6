"""Writes the small artifacts that the runtime's tests and the fuzzer start from.

python runtime/tests/artifacts.py FOLDER
"""

import sys
from pathlib import Path

import numpy as np
import onnx

import bittrue
from bittrue.program.ops import OPS

PRECISIONS = ["int8", "int16", "bf16", "fp32"]

# Every operator of format version 1, and every kind of convolution.
ZOO = """
zoo (float[1,3,11,10] image) => (float[1,5] scores, float[1,4,4] attention, int64[1,1] best)
<float[4] twice = {1, 1, 2, 2}, int64[3] rows = {1, 4, -1}, int64[4] picks = {4, 0, 2, 2}> {
    stem = Conv<pads=[1,1,1,1]>(image, w_16x3x3x3, b_16)
    a = Relu(stem)
    square = Conv<pads=[1,1,1,1]>(a, w_3x16x3x3)
    residual = Add(square, image)
    narrow = Conv<strides=[2,2]>(residual, w_9x3x1x1)
    depthwise = Conv<group=9, pads=[1,1,1,1]>(narrow, w_9x1x3x3, b_9)
    gate = Sigmoid(depthwise)
    silu = Mul(depthwise, gate)
    grouped = Conv<group=3, dilations=[2,1], pads=[2,0,2,1]>(silu, w_6x3x3x2)
    most = MaxPool<kernel_shape=[2,2], strides=[2,2]>(grouped)
    table = Tanh(most)
    mean = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(table)
    normal = LRN<size=3>(mean)
    joined = Concat<axis=1>(most, normal)
    larger = Resize<mode="linear">(joined, , twice)
    left = Reshape(larger, rows)
    right = Transpose<perm=[0,2,1]>(left)
    product = MatMul(left, right)
    attention = Softmax(product)
    pooled = GlobalAveragePool(larger)
    flat = Flatten(pooled)
    scores = Gemm<transB=1>(flat, w_5x12, b_5)
    picked = Gather<axis=1>(scores, picks)
    best = ArgMax<axis=1>(picked)
}"""

TINY = """
tiny (float[1,2,3,3] image) => (float[1,7] scores) {
    features = Conv(image, w_4x2x2x2, b_4)
    active = Relu(features)
    flat = Flatten(active)
    scores = Gemm<transB=1>(flat, w_7x16)
}"""

# Those operators again, each large enough for a runner to share it among its threads.
WIDE = """
wide (float[1,32,48,48] image) => (float[4,8,576] rows, float[1,32,24,48] larger, float[1,32,48,48] shares)
<float[4] twice = {1, 1, 1, 2}, float[4] both = {1, 1, 2, 2}, int64[3] flat = {4, 8, -1}, int64[1] one = {1},
 int64[8] shuffle = {3, 0, 7, 7, 1, 6, 2, 4}> {
    square = Conv<pads=[1,1,1,1]>(image, w_32x32x3x3)
    depthwise = Conv<group=32, pads=[1,1,1,1]>(square, w_32x1x3x3)
    most = MaxPool<kernel_shape=[2,2], strides=[2,2]>(depthwise)
    table = Tanh(most)
    features = Conv(table, w_32x32x1x1)
    normal = LRN<size=3>(features)
    mean = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(normal)
    larger = Resize<mode="linear">(mean, , twice)
    large = Resize<mode="linear">(features, , both)
    shares = Softmax<axis=1>(large)
    left = Reshape(features, flat)
    sums = ReduceSum(left, one)
    centred = Sub(left, sums)
    right = Transpose<perm=[0,2,1]>(left)
    product = MatMul(left, right)
    mixed = MatMul(product, centred)
    rows = Gather<axis=1>(mixed, shuffle)
}"""

# Large enough for Moments.
NORM = """
norm (float[1,8,66,64] image) => (float[1,8,66,64] even) {
    features = Conv(image, w_8x8x1x1)
    even = InstanceNormalization(features, w_8, b_8)
}"""

# Indices that come with the input, and the functions of format version 2.
LOOKUP = """
lookup (int32[3] ids) => (float[3,4] y) {
    rows = Gather(w_5x4, ids)
    whole = Round(rows)
    below = Less(rows, whole)
    y = Where(below, rows, b_4)
}"""

# Every selection.
SELECT = """
select (float[1,6,4] boxes) => (float[n] best)
<int64[1] most = {3}, float[1] overlap = {0.3}, float[1] least = {-0.5}> {
    scores = Transpose<perm=[0,2,1]>(boxes)
    found = NonMaxSuppression(boxes, scores, most, overlap, least)
    kept = GatherND(scores, found)
    count = Shape(kept)
    k = Min(count, most)
    best, order = TopK(kept, k)
}"""

# Places and boxes that come with the input, and integers to sort.
SAMPLE = """
sample (float[2,19,9,8] image, float[2,30,20,2] grid, float[3,4] boxes, int64[3] which)
    => (float[2,19,30,20] warped, float[3,19,4,3] crops, int64[2] best, int64[2] at) <int64[1] k = {2}> {
    warped = GridSample(image, grid)
    crops = RoiAlign<output_height=4, output_width=3, spatial_scale=4.0>(image, boxes, which)
    best, at = TopK(which, k)
}"""

STREAM = """
stream (float[1,7] x, float[1,7] h, float[1,3] sum) => (float[1,3] y, float[1,7] h_out, float[1,3] sum_out) {
    mixed = Add(x, h)
    h_out = Tanh(mixed)
    y = Gemm(h_out, w_7x3, sum)
    sum_out = Add(sum, y)
}"""

# Each row is its own, so that any length may be padded.
PLANS = """
plans (int32[2,n] ids) => (float[2,n,8] y) <int64[1] zero = {0}> {
    count = Shape<start=1>(ids)
    places = Slice(w_12x16, zero, count, zero)
    words = Gather(w_5x16, ids)
    rows = Add(words, places)
    y = MatMul(rows, w_16x8)
}"""

# Dense, Normalize and Attention, with a plan for each of several lengths.
ENCODER = """
encoder (int32[1,length] ids, int32[1,length] mask) => (float[1,length,12] y)
<int64[2] middle = {1, 2}, int64[4] heads = {0, 0, 2, -1}, int64[3] whole = {0, 0, -1},
 float one = {1}, float huge = {-1e9}, float scale = {0.4}> {
    words = Gather(w_5x12, ids)
    x = LayerNormalization(words, w_12, b_12)
    kept = Cast<to=1>(mask)
    gone = Sub(one, kept)
    bias = Mul(gone, huge)
    hidden = Unsqueeze(bias, middle)
    mixed = MatMul(x, w_12x12)
    split = Reshape(mixed, heads)
    q = Transpose<perm=[0,2,1,3]>(split)
    k = Transpose<perm=[0,2,3,1]>(split)
    products = MatMul(q, k)
    scaled = Mul(products, scale)
    masked = Add(scaled, hidden)
    shares = Softmax(masked)
    attended = MatMul(shares, q)
    beside = Transpose<perm=[0,2,1,3]>(attended)
    joined = Reshape(beside, whole)
    wide = MatMul(joined, w_12x19)
    active = Gelu(wide)
    narrow = MatMul(active, w_19x12)
    y = Add(x, narrow)
}"""

# Recur and Scatter, with state, and with lengths and indices that come with the input.
CELLS = """
cells (float[5,2,3] x, int64[2] counts, int64[2,1] places, float[2,2,4] h, float[2,2,4] c)
    => (float[5,2,3] y, float[2,2,4] h_out, float[2,2,4] c_out) <int64[3] rows = {5, 2, 8}> {
    lengths = Cast<to=6>(counts)
    both, h_out, c_out = LSTM<hidden_size=4, direction="bidirectional">(
        x, w_2x16x3, w_2x16x4, b_2x32, lengths, h, c, w_2x12)
    flat = Reshape(both, rows)
    all, last = GRU<hidden_size=3, direction="bidirectional">(flat, w_2x9x8, w_2x9x3, b_2x18)
    y = ScatterND<reduction="add">(x, places, last)
}"""

# Those of version 3 that threads can share, each large enough for that.
LONG = """
long (float[1,200,64] x) => (float[1,1,200,90] y) <float scale = {0.125}> {
    normal = LayerNormalization(x, w_64)
    q = MatMul(normal, w_64x64)
    k = Transpose<perm=[0,2,1]>(q)
    products = MatMul(q, k)
    scaled = Mul(products, scale)
    shares = Softmax(scaled)
    attended = MatMul(shares, normal)
    narrow = MatMul(attended, w_64x48)
    y = GRU<hidden_size=90>(narrow, w_1x270x48, w_1x270x90)
}"""

HEAVY = "heavy (float[1,1024] x) => (float[1,2048] y) { y = Gemm(x, w_1024x2048) }"


def with_weights(text: str) -> onnx.ModelProto:
    """The model, with random values for each name that gives its shape, such as `w_4x2`."""
    model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 21]>' + text)
    random = np.random.default_rng(0)
    for name in sorted(
        {name for node in model.graph.node for name in node.input if name[:2] in ("w_", "b_")}
    ):
        shape = [int(size) for size in name[2:].split("x")]
        values = random.normal(0, np.prod(shape[1:]) ** -0.5, shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    return model


def write_version_3(folder: Path) -> None:
    random = np.random.default_rng(1)
    counts, x = random.integers(0, 5, (16, 9), np.int32), random.standard_normal((16, 200, 64), np.float32)
    sentences = {"ids": counts, "mask": np.ones_like(counts)}
    stream = {"x": x[None, :5, :2, :3], "counts": np.int64([[5, 3]]), "places": np.int64([[[4], [0]]])}
    for name, text, samples, options in (
        ("encoder", ENCODER, sentences, {"dims": {"length": [2, 5, 9]}}),
        ("cells", CELLS, [stream], {"state": {"h_out": "h", "c_out": "c"}}),
        ("long", LONG, x, {}),
    ):
        bittrue.compile(with_weights(text), **options).save(folder / f"{name}-fp32.btm")
        rounded = bittrue.compile(with_weights(text), samples, precision="int8", effort="fast", **options)
        rounded.save(folder / f"{name}-int8.btm")


def write(folder: Path) -> None:
    plan = [("tiny", TINY, "int8"), ("wide", WIDE, "int8"), ("heavy", HEAVY, "int8")]
    plan += [
        ("lookup", LOOKUP, "fp32"),
        ("select", SELECT, "fp32"),
        ("norm", NORM, "int8"),
        ("sample", SAMPLE, "fp32"),
    ]
    for name, text, precision in plan + [(each, ZOO, each) for each in PRECISIONS]:
        model = with_weights(text)
        shape = [size.dim_value for size in model.graph.input[0].type.tensor_type.shape.dim[1:]]
        samples = np.random.default_rng(1).normal(size=[16, *shape]).astype(np.float32)
        calibration = samples if precision.startswith("int") else None
        bittrue.compile(model, calibration, precision=precision, effort="fast").save(folder / f"{name}.btm")
    bittrue.compile(with_weights(STREAM), state={"h_out": "h", "sum_out": "sum"}).save(folder / "stream.btm")
    bittrue.compile(with_weights(PLANS), dims={"n": [2, 4, 9]}).save(folder / "plans.btm")
    write_version_3(folder)
    held = {type(op) for path in folder.glob("*.btm") for op in bittrue.Artifact.load(path).select().ops}
    assert held == set(OPS), f"add a model with {set(OPS) - held}"


if __name__ == "__main__":
    write(Path(sys.argv[1]))
