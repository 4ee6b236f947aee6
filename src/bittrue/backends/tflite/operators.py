"""TFLite's builtin operators, and the ONNX operators that they stand for."""

from typing import NamedTuple

Fixed = tuple[float, float]


class Builtin(NamedTuple):
    onnx: str | None  # the operator that computes the same, where there is one
    options: str | None = None  # its table in the schema, less "Options"
    int8: int = 0  # the version that has a kernel for this type, or 0 if none has
    int16: int = 0
    fixed: Fixed | None = None  # the range that its integer result must have
    keeps: bool = False  # its result has its input's scale and zero point
    fuses: bool = False  # it can clamp its result


BUILTINS = {
    "ABS": Builtin("Abs", "Abs", 2, 3),
    "ADD": Builtin("Add", "Add", 2, 3, fuses=True),
    "ARG_MAX": Builtin("ArgMax", "ArgMax", 2),
    "AVERAGE_POOL_2D": Builtin("AveragePool", "Pool2D", 2, 3, keeps=True, fuses=True),
    "BATCH_MATMUL": Builtin("MatMul", "BatchMatMul", 2, 3),
    "CAST": Builtin("Cast", "Cast"),
    "CONCATENATION": Builtin("Concat", "Concatenation", 2, 3, keeps=True),
    "CONV_2D": Builtin("Conv", "Conv2D", 3, 4, fuses=True),
    "DEPTHWISE_CONV_2D": Builtin(None, "DepthwiseConv2D", 3, 5, fuses=True),
    "DEQUANTIZE": Builtin("DequantizeLinear", None, 2, 3),
    "DIV": Builtin("Div", "Div", fuses=True),
    "ELU": Builtin("Elu", None, 1),
    "EXP": Builtin("Exp", "Exp", 2, 2),
    "FLOOR": Builtin("Floor"),
    "FULLY_CONNECTED": Builtin("Gemm", "FullyConnected", 4, 7, fuses=True),
    "GATHER": Builtin("Gather", "Gather", 2, 4, keeps=True),
    "GELU": Builtin("Gelu", "Gelu", 2),
    "HARD_SWISH": Builtin("HardSwish", "HardSwish", 1),
    "LEAKY_RELU": Builtin("LeakyRelu", "LeakyRelu", 2, 2),
    "LOG": Builtin("Log", None, 2, 2),
    "LOG_SOFTMAX": Builtin("LogSoftmax", "LogSoftmax", 2, fixed=(-255 / 16, 1 / 16)),
    "LOGISTIC": Builtin("Sigmoid", None, 2, 3, fixed=(0, 1)),
    "MAX_POOL_2D": Builtin("MaxPool", "Pool2D", 2, 3, keeps=True, fuses=True),
    "MAXIMUM": Builtin("Max", "MaximumMinimum", 2, 4, keeps=True),
    "MEAN": Builtin("ReduceMean", "Reducer", 2, 3),
    "MINIMUM": Builtin("Min", "MaximumMinimum", 2, 4, keeps=True),
    "MIRROR_PAD": Builtin(None, "MirrorPad", 2, 3, keeps=True),
    "MUL": Builtin("Mul", "Mul", 2, 4, fuses=True),
    "PAD": Builtin("Pad", "Pad", 2, 3, keeps=True),
    "PADV2": Builtin(None, "PadV2", 2, 3, keeps=True),
    "POW": Builtin("Pow", "Pow"),
    "PRELU": Builtin("PRelu", None, 1),
    "QUANTIZE": Builtin("QuantizeLinear", None, 1, 2),
    "REDUCE_MAX": Builtin("ReduceMax", "Reducer", 2, 3, keeps=True),
    "REDUCE_MIN": Builtin("ReduceMin", "Reducer", 2, 3, keeps=True),
    "RELU": Builtin("Relu", None, 2, 3),
    "RESHAPE": Builtin("Reshape", None, 1, 1, keeps=True),
    "RESIZE_BILINEAR": Builtin(None, "ResizeBilinear", 3, 4, keeps=True),
    "RESIZE_NEAREST_NEIGHBOR": Builtin(None, "ResizeNearestNeighbor", 3, 4, keeps=True),
    "RSQRT": Builtin(None, None, 2, 3),
    "SLICE": Builtin(None, "Slice", 2, 4, keeps=True),
    "SOFTMAX": Builtin("Softmax", "Softmax", 2, 3, fixed=(0, 1)),
    "SQRT": Builtin("Sqrt"),
    "STRIDED_SLICE": Builtin("Slice", "StridedSlice", 2, 2, keeps=True),
    "SUB": Builtin("Sub", "Sub", 2, 5, fuses=True),
    "SUM": Builtin("ReduceSum", "Reducer", 2, 2),
    "TANH": Builtin("Tanh", None, 2, 3, fixed=(-1, 1)),
    "TILE": Builtin("Tile", "Tile", 3, 3, keeps=True),
    "TOPK_V2": Builtin("TopK", "TopKV2"),
    "TRANSPOSE": Builtin("Transpose", "Transpose", 2, 5, keeps=True),
    "TRANSPOSE_CONV": Builtin("ConvTranspose", "TransposeConv", 3, 3),
}
BUILTIN_FOR = {builtin.onnx: code for code, builtin in BUILTINS.items() if builtin.onnx}

# The schema's enumerations.
SAME, VALID = 0, 1
FUSED_CLAMPS = {(0.0, float("inf")): 1, (-1.0, 1.0): 2, (0.0, 6.0): 3}
INT32 = 2
