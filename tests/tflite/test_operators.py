"""Each operator that the TFLite reader takes, on small files, beside LiteRT's reference kernels."""

import itertools
import re
import struct
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import OpResolverType
from flatbuffers import flexbuffers
from tflite_models import Net, check, filled

from bittrue.core.tflite.operators import CODES, OPTIONS
from bittrue.graph.tflite.reader import RULES

TYPES = ("float32", "int8", "uint8", "int16")
SAME, VALID = 0, 1
FLOAT, INDEX, FLAG = ({"dtype": name} for name in ("float32", "int32", "bool"))
needs_litert_2_4 = pytest.mark.skipif(
    version("ai-edge-litert").startswith(("2.2.", "2.3.")),
    reason="its reference kernels lack CEIL, ELU and ROUND, and reduce integers wrongly",
)


def test_the_table_is_the_schemas():
    assert [getattr(schema.BuiltinOperator, code) for code in CODES] == list(range(len(CODES)))
    for kind, (number, fields) in OPTIONS.items():
        union = schema.BuiltinOptions2 if kind.startswith("Stable") else schema.BuiltinOptions
        assert getattr(union, f"{kind}Options") == number
        names = [field.split(":")[0] for field in fields.split() if field[0] != "_"]
        assert names == list(vars(getattr(schema, f"{kind}OptionsT")()))[: len(names)]


def test_the_manual_lists_every_operator():
    page = (Path(__file__).parents[2] / "docs/reference/tflite.md").read_text()
    assert {*RULES} <= {*re.findall(r"\w+", page)}


def window(padding, strides, dilations=None, fused=0):
    fields = {
        "padding": padding,
        "strideH": strides[0],
        "strideW": strides[1],
        "fusedActivationFunction": fused,
    }
    return fields | ({"dilationHFactor": dilations[0], "dilationWFactor": dilations[1]} if dilations else {})


WINDOWS = [
    ((3, 3), (1, 1), (1, 1)),
    ((3, 2), (2, 2), (1, 1)),
    ((2, 3), (1, 2), (3, 2)),
    ((1, 2), (3, 4), (1, 1)),
]


@pytest.mark.parametrize("dtype", TYPES)
def test_convolutions(dtype, tmp_path):
    net, results = Net(dtype), []
    x = net.input(2, 8, 9, 4)
    for fused, (padding, (kernel, strides, dilations)) in enumerate(
        itertools.product((SAME, VALID), WINDOWS)
    ):
        options = window(padding, strides, dilations, fused % 4)
        w = net.weights(6, *kernel, 4 if fused % 3 or dtype == "uint8" else 2, axis=0)  # or in two groups
        results.append(net.op("CONV_2D", x, w, net.bias(6, x, w), options="Conv2D", **options))
        w = net.weights(1, *kernel, 4 * (times := 1 + fused % 2), axis=3)
        bias, options["depthMultiplier"] = net.bias(4 * times, x, w), times
        results.append(net.op("DEPTHWISE_CONV_2D", x, w, bias, options="DepthwiseConv2D", **options))
    check(net.returns(results), tmp_path)


@pytest.mark.parametrize("dtype", TYPES)
def test_transposed_convolutions(dtype, tmp_path):
    net, results = Net(dtype), []
    x = net.input(1, 4, 3, 3)
    for at, (padding, kernel, stride, size) in enumerate(
        [
            (SAME, 3, 2, (8, 6)),
            (SAME, 4, 2, (7, 5)),
            (SAME, 2, 3, (12, 8)),
            (VALID, 3, 2, (9, 8)),
            (SAME, 3, 1, (4, 3)),
        ]
    ):
        w = net.weights(5, kernel, kernel, 3, axis=0)
        inputs = [net.const([1, *size, 5]), w, x, *([net.bias(5, x, w)] if at % 2 else [])]
        options = window(padding, (stride, stride), fused=at % 4)
        results.append(net.op("TRANSPOSE_CONV", *inputs, options="TransposeConv", **options))
    check(net.returns(results), tmp_path)


def test_mediapipes_transposed_convolution(tmp_path):
    net = Net()
    inputs = net.input(1, 4, 3, 3), net.weights(5, 2, 2, 3), net.weights(5)
    out = {"shape": (1, 8, 6, 5)}
    y = net.op("Convolution2DTransposeBias", *inputs, custom=struct.pack("<3i", 1, 2, 2), out=out)
    check(net.returns(y), tmp_path, kernels=OpResolverType.AUTO)  # only XNNPACK has it


def test_mediapipes_unpooling(tmp_path):
    net = Net()
    same, valid = (struct.pack("<10i", padding, 2, 2, 2, 2, *[0] * 5) for padding in (1, 2))
    x, out = net.input(1, 4, 6, 3), {"shape": (1, 2, 3, 3)}
    y, places = net.op("MaxPoolingWithArgmax2D", x, custom=same, out=out, count=2)
    spread = net.op(
        "MaxUnpooling2D", net.op("LOGISTIC", y, out=out), places, custom=valid, out={"shape": (1, 4, 6, 3)}
    )
    check(net.returns([y, spread]), tmp_path, kernels=OpResolverType.AUTO)


@pytest.mark.parametrize("dtype", TYPES)
def test_pools(dtype, tmp_path):
    net, results = Net(dtype), []
    x, codes = (
        net.input(1, 7, 8, 3),
        ["AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"][: 2 + (dtype == "float32")],
    )
    forms = itertools.product((SAME, VALID), [(3, 2, 2), (2, 2, 3), (7, 8, 1), (4, 5, 1)], codes)
    for fused, (padding, (height, width, stride), code) in enumerate(forms):
        options = window(padding, (stride, stride), fused=fused % 4) | {
            "filterHeight": height,
            "filterWidth": width,
        }
        results.append(net.move(code, x, options="Pool2D", **options))
    check(net.returns(results), tmp_path)


@pytest.mark.parametrize("dtype", TYPES)
def test_products(dtype, tmp_path):
    net, results = Net(dtype), []
    x = net.image(1, 2, 3, 4)
    for fused, (inputs, keeps) in enumerate([(24, False), (4, False), (4, True), (12, False)]):
        w = net.weights(5, inputs, axis=0 if fused % 2 else None)
        options = {"keepNumDims": keeps, "fusedActivationFunction": fused}
        bias = net.bias(5, x, w) if fused else None
        results.append(net.op("FULLY_CONNECTED", x, w, bias, options="FullyConnected", **options))
    for adj_x, adj_y in itertools.product((False, True), repeat=2) if dtype != "uint8" else ():
        shape = (5, 4 - adj_x) if adj_y else (4 - adj_x, 5)
        for y in (net.input(2, *shape), net.weights(*shape, dtype=dtype)):
            results.append(net.op("BATCH_MATMUL", x, y, options="BatchMatMul", adjX=adj_x, adjY=adj_y))
    check(net.returns(results), tmp_path)


@pytest.mark.parametrize("axis", [None, 0])
def test_dynamic_range_rounds_activations_as_litert_does(axis, tmp_path):
    net, results = Net(), []
    signed = net.input(2, 6, 6, 8)
    for x in (signed, net.op("RELU", signed)):
        w = net.weights(4, 3, 3, 8, axis=axis, dtype="int8")
        results.append(
            net.op("CONV_2D", x, w, net.weights(4), options="Conv2D", **window(SAME, (1, 1), fused=1))
        )
        w = net.weights(1, 3, 3, 8, axis=3, dtype="int8")
        options = window(VALID, (2, 1)) | {"depthMultiplier": 1}
        results.append(
            net.op("DEPTHWISE_CONV_2D", x, w, net.weights(8), options="DepthwiseConv2D", **options)
        )
        w, options = net.weights(4, 48, axis=axis, dtype="int8"), {"asymmetricQuantizeInputs": True}
        results.append(net.op("FULLY_CONNECTED", x, w, net.weights(4), options="FullyConnected", **options))
    check(net.returns(results), tmp_path, within=1e-4)


def test_weights_in_float16_int8_and_int4(tmp_path):
    net, results = Net(), []
    x = net.input(3, 8)
    nibbles = net.random.integers(0, 256, 20)
    own = filled("QuantizationParameters", scale=[0.1], zeroPoint=[0])
    packed = net.tensor((5, 8), "uint8", nibbles, type=schema.TensorType.INT4, quantization=own)
    rounded = net.op("QUANTIZE", net.weights(5, 8), out={"dtype": "int8", "span": (-0.3, 0.3)})
    for w in (net.weights(5, 8, dtype="float16"), net.weights(5, 8, dtype="int8", axis=0), packed, rounded):
        results.append(net.op("FULLY_CONNECTED", x, net.op("DEQUANTIZE", w), None, options="FullyConnected"))
    check(net.returns(results), tmp_path)


@pytest.mark.parametrize("block", [1, 2])
def test_sparse_weights(block, tmp_path):
    net = Net()
    kept = net.random.random((5, 8 // block)) < 0.5
    ends = filled("Int32Vector", values=[0, *np.cumsum(kept.sum(axis=1))])
    indices = filled("Uint8Vector", values=kept.nonzero()[1].tolist())
    sparse = {"arraySegmentsType": 1, "arraySegments": ends, "arrayIndicesType": 3, "arrayIndices": indices}
    levels = [{"denseSize": 5}, {"format": 1, **sparse}, {"denseSize": block}][: 1 + block]
    sparsity = filled(
        "SparsityParameters",
        traversalOrder=list(range(len(levels))),
        blockMap=[1] * (block - 1),
        dimMetadata=[filled("DimensionMetadata", **level) for level in levels],
    )
    w = net.tensor((5, 8), data=net.random.normal(size=kept.sum() * block), sparsity=sparsity)
    y = net.op("FULLY_CONNECTED", net.input(3, 8), net.op("DENSIFY", w), None, options="FullyConnected")
    check(net.returns(y), tmp_path)


@pytest.mark.parametrize("dtype", TYPES)
def test_resizing(dtype, tmp_path):
    net, results = Net(dtype), []
    images = net.input(1, 5, 6, 3), net.input(1, 1, 1, 3)
    modes = [{}, {"alignCorners": True}, {"halfPixelCenters": True}]
    for x, size, mode in itertools.product(images, [(10, 12), (7, 21), (3, 1)], modes):
        results.append(net.move("RESIZE_BILINEAR", x, net.const(size), options="ResizeBilinear", **mode))
        results.append(
            net.move("RESIZE_NEAREST_NEIGHBOR", x, net.const(size), options="ResizeNearestNeighbor", **mode)
        )
    # LiteRT's integer kernels hold each position in 10 bits.
    check(net.returns(results), tmp_path, steps={"int16": 700, "int8": 3}.get(dtype, 1))


UNARY = {
    "float32": "ABS CEIL COS ELU EXP FLOOR HARD_SWISH LOGISTIC NEG RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 "
    "ROUND SIGN SIN SQUARE TANH L2_NORMALIZATION LOG_SOFTMAX ZEROS_LIKE",
    "int8": "ABS ELU EXP HARD_SWISH LOGISTIC RELU RELU6 RELU_N1_TO_1 TANH L2_NORMALIZATION "
    "LOG_SOFTMAX QUANTIZE",
    "uint8": "HARD_SWISH LOGISTIC RELU RELU6 TANH L2_NORMALIZATION QUANTIZE",
    "int16": "ABS LOGISTIC RELU RELU6 TANH QUANTIZE",
}
SPANS = {"LOGISTIC": (0, 1), "TANH": (-1, 1), "L2_NORMALIZATION": (-1, 1), "LOG_SOFTMAX": (-255 / 16, 1 / 16)}


@pytest.mark.parametrize("dtype", TYPES)
@needs_litert_2_4
def test_functions(dtype, tmp_path):
    net = Net(dtype)
    x, positive = net.image(), net.input(3, 7, within=(0.2, 5))
    if dtype != "float32":
        net.graph.tensors[positive].quantization = net.graph.tensors[net.tensor(span=(0, 5))].quantization
    results = [net.op(code, x, out={"span": SPANS.get(code, (-3, 7))}) for code in UNARY[dtype].split()]
    results.append(net.op("LEAKY_RELU", x, options="LeakyRelu", alpha=0.3))
    results += [net.op("SOFTMAX", x, options="Softmax", beta=beta, out={"span": (0, 1)}) for beta in (1, 0.6)]
    if dtype in ("float32", "int8"):
        results += [net.op("GELU", x, options="Gelu", approximate=flag) for flag in (False, True)]
        results += [net.op(code, positive) for code in ("LOG", "RSQRT", "SQRT")]
    if dtype == "float32":
        results.append(net.op("FAKE_QUANT", x, options="FakeQuant", min=-1.1, max=1.7, numBits=5))
    check(net.returns(results), tmp_path, steps=8 if dtype == "int16" else 1)  # its tables are coarse


@pytest.mark.parametrize("dtype", TYPES)
def test_arithmetic_with_broadcasting(dtype, tmp_path):
    net, results = Net(dtype), []
    x = net.image()
    others = [net.image(), net.input(6, 1), net.weights(4, dtype=dtype), net.weights(dtype=dtype)]
    for fused, (y, code) in enumerate(itertools.product(others, ("ADD", "SUB", "MUL"))):
        results.append(
            net.op(code, *(x, y)[:: fused % 2 or -1], options=code.title(), fusedActivationFunction=fused % 4)
        )
    results += [net.move(code, x, y) for code in ("MAXIMUM", "MINIMUM") for y in others[:2]]
    if dtype in ("float32", "int8"):
        results += [net.op("SQUARED_DIFFERENCE", x, others[1]), net.op("PRELU", x, net.weights(1, 1, 4))]
    if dtype == "float32":
        positive = net.input(5, 1, 4, within=(0.3, 2))
        results += [net.op(code, x, positive) for code in ("FLOOR_DIV", "FLOOR_MOD")]
        results += [
            net.op("DIV", x, positive, options="Div", fusedActivationFunction=2),
            net.op("POW", positive, x),
        ]
        results += [
            net.op("ADD_N", x, others[0], x),
            net.op("ADD", x, net.input(2, 1, 1, 1, 4), options="Add"),
        ]
    check(net.returns(results), tmp_path)


def test_local_response_normalization(tmp_path):
    net, options = Net(), {"radius": 1, "bias": 2, "alpha": 0.3, "beta": 0.7}
    y = net.op("LOCAL_RESPONSE_NORMALIZATION", net.image(), options="LocalResponseNormalization", **options)
    # Here LiteRT's reference kernel disagrees with the one that its users get.
    check(net.returns(y), tmp_path, kernels=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)


@needs_litert_2_4
def test_comparisons_and_logic(tmp_path):
    net = Net()
    x, y = net.op("ROUND", net.image()), net.op("ROUND", net.input(4))
    codes = "EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"
    flags = [net.op(code, x, y, out=FLAG) for code in codes]
    flags += [net.op(code, *flags[1:3], out=FLAG) for code in ("LOGICAL_AND", "LOGICAL_OR")]
    flags.append(net.op("LOGICAL_NOT", flags[0], out=FLAG))
    flags += [
        net.op(code, flags[2], net.const([3]), options="Reducer", out=FLAG)
        for code in ("REDUCE_ANY", "REDUCE_ALL")
    ]
    rows = net.op("LESS", net.input(3), net.const(0.3, "float32"), out=FLAG)
    results = [net.op("SELECT_V2", flags[2], x, y), net.op("SELECT", rows, net.input(3, 3), net.input(3, 3))]
    check(net.returns([*results, *(net.op("CAST", flag) for flag in flags)]), tmp_path)


@pytest.mark.parametrize("dtype", TYPES)
@needs_litert_2_4
def test_reductions(dtype, tmp_path):
    net, results = Net(dtype), []
    x = net.image()
    for axes, keeps in itertools.product([[1, 2], [-1], [0, 2, 2], [0, 1, 2, 3]], (False, True)):
        options = {"options": "Reducer", "keepDims": keeps}
        results += [net.op(code, x, net.const(axes), **options) for code in ("MEAN", "SUM")]
        results += [net.move(code, x, net.const(axes), **options) for code in ("REDUCE_MAX", "REDUCE_MIN")]
    for axis, code, (name, number) in itertools.product(
        (1, -1), ("Max", "Min"), [("int32", 2), ("int64", 4)]
    ):
        if dtype != "int16":
            options = {"options": f"Arg{code}", "outputType": number, "out": {"dtype": name}}
            results.append(net.op(f"ARG_{code.upper()}", x, net.const(axis), **options))
    for exclusive, reverse in itertools.product((False, True), repeat=2) if dtype == "float32" else ():
        results.append(
            net.op("CUMSUM", x, net.const(2), options="Cumsum", exclusive=exclusive, reverse=reverse)
        )
    results += net.op("TOPK_V2", x, net.const(2), out=[{"like": x}, INDEX])
    check(net.returns(results), tmp_path)


@pytest.mark.parametrize("dtype", TYPES)
def test_moves(dtype, tmp_path):
    net = Net(dtype)
    x, flat, c, move = net.image(), net.image(1, 1, 6, 4), net.const, net.move
    widths, block = c([[0, 0], [1, 2], [2, 0], [0, 3]]), c([2, 3])
    batched = move("SPACE_TO_BATCH_ND", x, block, c([[1, 0], [2, 1]]))
    results = [
        move("RESHAPE", x, c([3, -1, 2])),
        move("RESHAPE", x, options="Reshape", newShape=[-1, 4]),
        move("RESHAPE", net.image(1, 1, 1, 4), c([1, 4])),
        *(move("SQUEEZE", flat, options="Squeeze", squeezeDims=axes) for axes in ([], [-3])),
        *(move("EXPAND_DIMS", x, c(axis)) for axis in (1, -1)),
        *(move("TRANSPOSE", x, c(perm)) for perm in ([0, 3, 1, 2], [2, 1, -1, 0])),
        move("CONCATENATION", x, flat, net.input(1, 2, 6, 4), options="Concatenation", axis=1),
        move("CONCATENATION", x, x, options="Concatenation", axis=-1),
        *(move("PACK", x, x, options="Pack", valuesCount=2, axis=axis) for axis in (0, 3, -1)),
        *move("UNPACK", x, options="Unpack", num=4, axis=-1, count=4),
        *net.op("SPLIT", c(2), x, options="Split", numSplits=3, count=3, out={"like": x}),
        *move("SPLIT_V", x, c([1, -1]), c(-1), options="SplitV", numSplits=2, count=2),
        move("SLICE", x, c([0, 1, 2, 1]), c([1, -1, 3, 2])),
        move("REVERSE_V2", x, c([2])),
        move("PAD", x, widths),
        move("PADV2", x, widths, net.tensor((), data=3, like=x)),
        *(move("MIRROR_PAD", x, widths, options="MirrorPad", mode=mode) for mode in (0, 1)),
        move("TILE", x, c([1, 2, 1, 3])),
        move("BROADCAST_TO", flat, c([2, 1, 3, 6, 4])),
        batched,
        move("BATCH_TO_SPACE_ND", batched, block, c([[0, 1], [2, 0]])),
        *(move("GATHER", x, c(at), options="Gather", axis=2) for at in (3, [4, 0, 1], [[1, 0], [5, 5]])),
        move(
            "GATHER", x, c([[[0, 3], [1, 1], [2, 0], [3, 3], [0, 1]]]), options="Gather", axis=3, batchDims=2
        ),
        move("GATHER_ND", x, c([[0, 1, 2], [0, 4, 0]])),
        move(
            "GATHER",
            net.weights(9, 3, dtype=dtype),
            net.input(2, 4, dtype="int32", within=(0, 9)),
            options="Gather",
        ),
    ]
    if dtype != "int16":
        deep = move("DEPTH_TO_SPACE", x, options="DepthToSpace", blockSize=2)
        results += [deep, move("SPACE_TO_DEPTH", deep, options="SpaceToDepth", blockSize=2)]
    if dtype == "uint8":  # which alone may join different scales
        results.append(net.op("CONCATENATION", x, net.op("RELU", x), options="Concatenation", axis=3))
    check(net.returns(results), tmp_path, steps=dtype == "uint8")


@pytest.mark.parametrize(
    ("begin", "end", "strides", "masks"),
    [
        ([0, 1, -5, 0], [1, 9, -1, 4], [1, 2, 1, 3], {}),
        ([0, 4, 0, 2], [1, 0, 0, -9], [1, -1, -2, -1], {"beginMask": 4, "endMask": 4}),
        ([0, -2, 1], [1, -1, 5], [1, 1, 1], {"shrinkAxisMask": 3}),
        ([0, 1], [0, 3], [1, 1], {"ellipsisMask": 1}),
        (
            [0, 0, 0, 2],
            [1, 0, 0, 3],
            [1, 1, 1, 1],
            {"newAxisMask": 2, "ellipsisMask": 4, "shrinkAxisMask": 8},
        ),
        ([0, 1, 2, 1], [1, 2, 3, 2], [1, 1, 1, 1], {"offset": True}),
    ],
)
def test_strided_slices(begin, end, strides, masks, tmp_path):
    net = Net()
    bounds = map(net.const, (begin, end, strides))
    check(
        net.returns(net.op("STRIDED_SLICE", net.image(), *bounds, options="StridedSlice", **masks)), tmp_path
    )


def test_indices_and_shapes(tmp_path):
    net = Net()
    x, c = net.input(3, 40), net.const
    best = net.op("ARG_MAX", x, c(1), options="ArgMax", outputType=2, out=INDEX)
    below = net.op("SUB", best, c(25), options="Sub", out=INDEX)
    shape = net.op("SHAPE", x, options="Shape", outType=2, out=INDEX)
    count = net.op("REDUCE_PROD", shape, c([0]), options="Reducer", keepDims=True, out=INDEX)
    ids, one, zero = net.input(4, dtype="int32", within=(0, 6)), c(1.5, "float32"), c(-1, "float32")
    ramp = net.op("RANGE", c(0), c(80), net.op("RANK", x, out=INDEX), out=INDEX)
    results = [
        *(net.op(code, below, c(7), out=INDEX) for code in ("FLOOR_DIV", "FLOOR_MOD")),
        net.op("RESHAPE", x, count),
        net.op("ADD", x, net.op("FILL", net.op("BROADCAST_ARGS", shape, c([2, 1, 1]), out=INDEX), one)),
        net.op("MUL", x, net.op("CAST", ramp)),
        *(net.op("ONE_HOT", ids, c(6), one, zero, options="OneHot", axis=axis) for axis in (0, -1)),
        *(
            net.op("EMBEDDING_LOOKUP", ids, net.weights(6, 5, dtype=dtype, axis=0))
            for dtype in ("float32", "int8")
        ),
        net.op("SCATTER_ND", c([[1], [4], [1]]), x, c([5, 40])),
        net.op("DYNAMIC_UPDATE_SLICE", x, net.input(2, 5), c([2, 3])),
        net.op("CAST", net.op("CAST", net.op("MUL", x, c(9, "float32")), out=INDEX)),
        net.op("CAST", net.move("RESHAPE", net.input(6, dtype="uint8", within=(0, 255)), c([2, 3]))),
    ]
    check(net.returns(results), tmp_path)


def test_changes_of_type(tmp_path):
    net = Net("uint8")
    x = net.input(50)
    signed = net.op("QUANTIZE", x, out={"dtype": "int8", "span": (-2, 2.5)})
    wide = net.op("QUANTIZE", signed, out={"dtype": "int16", "span": (-3, 3)})
    real = net.op("DEQUANTIZE", signed, out=FLOAT)
    own = filled("QuantizationParameters", scale=[3e-4], zeroPoint=[0])
    widest = net.op("QUANTIZE", wide, out={"dtype": "int32", "quantization": own})
    check(
        net.returns([signed, wide, widest, real, net.op("QUANTIZE", real), net.op("CAST", x, out=FLOAT)]),
        tmp_path,
    )


@pytest.mark.parametrize(("shape", "lengths"), [((3, 1, 24), (1, 32)), ((2, 4, 8), (4, 8))])
def test_spectra(shape, lengths, tmp_path):
    net = Net()
    spectrum = net.op("RFFT2D", net.input(*shape), net.const(lengths), out={"dtype": "complex64"})
    rows = net.move("RESHAPE", spectrum, net.const([shape[0], -1]))
    check(net.returns([net.op(code, rows) for code in ("COMPLEX_ABS", "REAL", "IMAG")]), tmp_path)


def detector(net, **given):
    count, anchors = 60, net.random.uniform(0.2, 0.6, (60, 4))
    anchors = net.tensor((count, 4), data=anchors if net.dtype.kind == "f" else anchors * 256, span=(0, 1))
    options = {
        "max_detections": 8,
        "max_classes_per_detection": 1,
        "num_classes": 3,
        "nms_iou_threshold": 0.3,
    }
    options |= {"nms_score_threshold": 0.25, "y_scale": 10.0, "x_scale": 8.0, "h_scale": 5.0, "w_scale": 4.0}
    inputs = net.input(1, count, 4), net.input(1, count, 4, within=(0, 1)), anchors
    custom = flexbuffers.Dumps(options | given)
    return net.op("TFLite_Detection_PostProcess", *inputs, custom=custom, out=FLOAT, count=4)


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_classes": 4, "nms_score_threshold": 0.0},
        {"max_classes_per_detection": 2},
        {"use_regular_nms": True, "detections_per_class": 4},
        {"use_regular_nms": True, "max_detections": 200, "nms_score_threshold": 0.75},
    ],
)
def test_detection_post_process(dtype, options, tmp_path):
    net = Net(dtype)
    check(net.returns(detector(net, **options)), tmp_path)


@pytest.mark.parametrize("version", [4, 5])
def test_suppression(version, tmp_path):
    net = Net()
    limits = [net.const(limit, "float32") for limit in (0.2, 0.6, 0)[: version - 2]]
    inputs = net.input(30, 4), net.input(30, within=(0, 1)), net.const(20), *limits
    out = [INDEX, *[FLOAT] * (version - 4), INDEX]
    check(net.returns(net.op(f"NON_MAX_SUPPRESSION_V{version}", *inputs, out=out)), tmp_path)
