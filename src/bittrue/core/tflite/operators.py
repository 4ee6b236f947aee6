"""TFLite's builtin operators, and the ONNX operators that they stand for. Both directions read this table."""

from typing import NamedTuple

Fixed = tuple[float, float]


class Builtin(NamedTuple):
    onnx: str | None  # the operator that computes the same, where there is one
    options: str | None = None  # its table in the schema, less "Options"
    int8: int = 0  # the version that the writer asks for with this type, or 0 if it has none
    int16: int = 0
    fixed: Fixed | None = None  # the range that its integer result must have
    keeps: bool = False  # its result has its input's scale and zero point
    fuses: bool = False  # it can clamp its result


BUILTINS = {
    "ABS": Builtin("Abs", "Abs", 2, 3),
    "ADD": Builtin("Add", "Add", 2, 3, fuses=True),
    "ADD_N": Builtin("Sum"),
    "ARG_MAX": Builtin("ArgMax", "ArgMax", 2),
    "ARG_MIN": Builtin("ArgMin", "ArgMin"),
    "AVERAGE_POOL_2D": Builtin("AveragePool", "Pool2D", 2, 3, keeps=True, fuses=True),
    "BATCH_MATMUL": Builtin("MatMul", "BatchMatMul", 2, 3),
    "BIDIRECTIONAL_SEQUENCE_LSTM": Builtin(None, "BidirectionalSequenceLSTM"),
    "CALL_ONCE": Builtin(None, "CallOnce"),
    "CAST": Builtin("Cast", "Cast"),
    "CEIL": Builtin("Ceil"),
    "CONCATENATION": Builtin("Concat", "Concatenation", 2, 3, keeps=True),
    "CONV_2D": Builtin("Conv", "Conv2D", 3, 4, fuses=True),
    "COS": Builtin("Cos"),
    "CUMSUM": Builtin("CumSum", "Cumsum"),
    "DEPTHWISE_CONV_2D": Builtin(None, "DepthwiseConv2D", 3, 5, fuses=True),
    "DEPTH_TO_SPACE": Builtin("DepthToSpace", "DepthToSpace"),
    "DEQUANTIZE": Builtin("DequantizeLinear", None, 2, 3),
    "DIV": Builtin("Div", "Div", fuses=True),
    "ELU": Builtin("Elu", None, 1),
    "EQUAL": Builtin("Equal"),
    "EXP": Builtin("Exp", "Exp", 2, 2),
    "FAKE_QUANT": Builtin(None, "FakeQuant"),
    "FLOOR": Builtin("Floor"),
    "FULLY_CONNECTED": Builtin("Gemm", "FullyConnected", 4, 7, fuses=True),
    "GATHER": Builtin("Gather", "Gather", 2, 4, keeps=True),
    "GELU": Builtin("Gelu", "Gelu", 2),
    "GREATER": Builtin("Greater"),
    "GREATER_EQUAL": Builtin("GreaterOrEqual"),
    "HARD_SWISH": Builtin("HardSwish", "HardSwish", 1),
    "IF": Builtin(None, "If"),
    "L2_POOL_2D": Builtin(None, "Pool2D"),
    "LEAKY_RELU": Builtin("LeakyRelu", "LeakyRelu", 2, 2),
    "LESS": Builtin("Less"),
    "LESS_EQUAL": Builtin("LessOrEqual"),
    "LOCAL_RESPONSE_NORMALIZATION": Builtin("LRN", "LocalResponseNormalization"),
    "LOG": Builtin("Log", None, 2, 2),
    "LOGICAL_AND": Builtin("And"),
    "LOGICAL_NOT": Builtin("Not"),
    "LOGICAL_OR": Builtin("Or"),
    "LOGISTIC": Builtin("Sigmoid", None, 2, 3, fixed=(0, 1)),
    "LOG_SOFTMAX": Builtin("LogSoftmax", "LogSoftmax", 2, fixed=(-255 / 16, 1 / 16)),
    "LSTM": Builtin(None, "LSTM"),
    "MAXIMUM": Builtin("Max", "MaximumMinimum", 2, 4, keeps=True),
    "MAX_POOL_2D": Builtin("MaxPool", "Pool2D", 2, 3, keeps=True, fuses=True),
    "MEAN": Builtin("ReduceMean", "Reducer", 2, 3),
    "MINIMUM": Builtin("Min", "MaximumMinimum", 2, 4, keeps=True),
    "MIRROR_PAD": Builtin(None, "MirrorPad", 2, 3, keeps=True),
    "MUL": Builtin("Mul", "Mul", 2, 4, fuses=True),
    "NEG": Builtin("Neg"),
    "ONE_HOT": Builtin(None, "OneHot"),
    "PACK": Builtin(None, "Pack"),
    "PAD": Builtin("Pad", "Pad", 2, 3, keeps=True),
    "PADV2": Builtin(None, "PadV2", 2, 3, keeps=True),
    "POW": Builtin("Pow", "Pow"),
    "PRELU": Builtin("PRelu", None, 1),
    "QUANTIZE": Builtin("QuantizeLinear", None, 1, 2),
    "REDUCE_ALL": Builtin(None, "Reducer"),
    "REDUCE_ANY": Builtin(None, "Reducer"),
    "REDUCE_MAX": Builtin("ReduceMax", "Reducer", 2, 3, keeps=True),
    "REDUCE_MIN": Builtin("ReduceMin", "Reducer", 2, 3, keeps=True),
    "REDUCE_PROD": Builtin("ReduceProd", "Reducer"),
    "RELU": Builtin("Relu", None, 2, 3),
    "RESHAPE": Builtin("Reshape", "Reshape", 1, 1, keeps=True),
    "RESIZE_BILINEAR": Builtin(None, "ResizeBilinear", 3, 4, keeps=True),
    "RESIZE_NEAREST_NEIGHBOR": Builtin(None, "ResizeNearestNeighbor", 3, 4, keeps=True),
    "RNN": Builtin(None, "RNN"),
    "ROUND": Builtin("Round"),
    "RSQRT": Builtin(None, None, 2, 3),
    "SELECT_V2": Builtin("Where"),
    "SIGN": Builtin("Sign"),
    "SIN": Builtin("Sin"),
    "SLICE": Builtin(None, "Slice", 2, 4, keeps=True),
    "SOFTMAX": Builtin("Softmax", "Softmax", 2, 3, fixed=(0, 1)),
    "SPACE_TO_DEPTH": Builtin("SpaceToDepth", "SpaceToDepth"),
    "SPLIT": Builtin(None, "Split"),
    "SQRT": Builtin("Sqrt"),
    "SQUEEZE": Builtin(None, "Squeeze"),
    "STABLEHLO_COMPOSITE": Builtin(None, "StableHLOComposite"),
    "STRIDED_SLICE": Builtin("Slice", "StridedSlice", 2, 2, keeps=True),
    "SUB": Builtin("Sub", "Sub", 2, 5, fuses=True),
    "SUM": Builtin("ReduceSum", "Reducer", 2, 2),
    "SVDF": Builtin(None, "SVDF"),
    "TANH": Builtin("Tanh", None, 2, 3, fixed=(-1, 1)),
    "TILE": Builtin("Tile", "Tile", 3, 3, keeps=True),
    "TOPK_V2": Builtin("TopK", "TopKV2"),
    "TRANSPOSE": Builtin("Transpose", "Transpose", 2, 5, keeps=True),
    "TRANSPOSE_CONV": Builtin("ConvTranspose", "TransposeConv", 3, 3),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": Builtin("LSTM", "UnidirectionalSequenceLSTM"),
    "UNIDIRECTIONAL_SEQUENCE_RNN": Builtin("RNN", "SequenceRNN"),
    "UNPACK": Builtin(None, "Unpack"),
    "VAR_HANDLE": Builtin(None, "VarHandle"),
    "WHILE": Builtin(None, "While"),
}
BUILTIN_FOR = {builtin.onnx: code for code, builtin in BUILTINS.items() if builtin.onnx}

# The schema's enumerations.
SAME, VALID = 0, 1
FUSED_CLAMPS = {(0.0, float("inf")): 1, (-1.0, 1.0): 2, (0.0, 6.0): 3}
INT32 = 2
CODES = """
    ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE EMBEDDING_LOOKUP
    FLOOR FULLY_CONNECTED HASHTABLE_LOOKUP L2_NORMALIZATION L2_POOL_2D LOCAL_RESPONSE_NORMALIZATION LOGISTIC
    LSH_PROJECTION LSTM MAX_POOL_2D MUL RELU RELU_N1_TO_1 RELU6 RESHAPE RESIZE_BILINEAR RNN SOFTMAX
    SPACE_TO_DEPTH SVDF TANH CONCAT_EMBEDDINGS SKIP_GRAM CALL CUSTOM EMBEDDING_LOOKUP_SPARSE PAD
    UNIDIRECTIONAL_SEQUENCE_RNN GATHER BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND TRANSPOSE MEAN SUB DIV SQUEEZE
    UNIDIRECTIONAL_SEQUENCE_LSTM STRIDED_SLICE BIDIRECTIONAL_SEQUENCE_RNN EXP TOPK_V2 SPLIT LOG_SOFTMAX
    DELEGATE BIDIRECTIONAL_SEQUENCE_LSTM CAST PRELU MAXIMUM ARG_MAX MINIMUM LESS NEG PADV2 GREATER
    GREATER_EQUAL LESS_EQUAL SELECT SLICE SIN TRANSPOSE_CONV SPARSE_TO_DENSE TILE EXPAND_DIMS EQUAL
    NOT_EQUAL LOG SUM SQRT RSQRT SHAPE POW ARG_MIN FAKE_QUANT REDUCE_PROD REDUCE_MAX PACK LOGICAL_OR ONE_HOT
    LOGICAL_AND LOGICAL_NOT UNPACK REDUCE_MIN FLOOR_DIV REDUCE_ANY SQUARE ZEROS_LIKE FILL FLOOR_MOD RANGE
    RESIZE_NEAREST_NEIGHBOR LEAKY_RELU SQUARED_DIFFERENCE MIRROR_PAD ABS SPLIT_V UNIQUE CEIL REVERSE_V2
    ADD_N GATHER_ND COS WHERE RANK ELU REVERSE_SEQUENCE MATRIX_DIAG QUANTIZE MATRIX_SET_DIAG ROUND
    HARD_SWISH IF WHILE NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 SCATTER_ND SELECT_V2 DENSIFY
    SEGMENT_SUM BATCH_MATMUL PLACEHOLDER_FOR_GREATER_OP_CODES CUMSUM CALL_ONCE BROADCAST_TO RFFT2D CONV_3D
    IMAG REAL COMPLEX_ABS HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE REDUCE_ALL
    CONV_3D_TRANSPOSE VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE BROADCAST_ARGS RANDOM_STANDARD_NORMAL
    BUCKETIZE RANDOM_UNIFORM MULTINOMIAL GELU DYNAMIC_UPDATE_SLICE RELU_0_TO_1 UNSORTED_SEGMENT_PROD
    UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_SUM ATAN2 UNSORTED_SEGMENT_MIN SIGN BITCAST BITWISE_XOR
    RIGHT_SHIFT STABLEHLO_LOGISTIC STABLEHLO_ADD STABLEHLO_DIVIDE STABLEHLO_MULTIPLY STABLEHLO_MAXIMUM
    STABLEHLO_RESHAPE STABLEHLO_CLAMP STABLEHLO_CONCATENATE STABLEHLO_BROADCAST_IN_DIM STABLEHLO_CONVOLUTION
    STABLEHLO_SLICE STABLEHLO_CUSTOM_CALL STABLEHLO_REDUCE STABLEHLO_ABS STABLEHLO_AND STABLEHLO_COSINE
    STABLEHLO_EXPONENTIAL STABLEHLO_FLOOR STABLEHLO_LOG STABLEHLO_MINIMUM STABLEHLO_NEGATE STABLEHLO_OR
    STABLEHLO_POWER STABLEHLO_REMAINDER STABLEHLO_RSQRT STABLEHLO_SELECT STABLEHLO_SUBTRACT STABLEHLO_TANH
    STABLEHLO_SCATTER STABLEHLO_COMPARE STABLEHLO_CONVERT STABLEHLO_DYNAMIC_SLICE
    STABLEHLO_DYNAMIC_UPDATE_SLICE STABLEHLO_PAD STABLEHLO_IOTA STABLEHLO_DOT_GENERAL
    STABLEHLO_REDUCE_WINDOW STABLEHLO_SORT STABLEHLO_WHILE STABLEHLO_GATHER STABLEHLO_TRANSPOSE DILATE
    STABLEHLO_RNG_BIT_GENERATOR REDUCE_WINDOW STABLEHLO_COMPOSITE STABLEHLO_SHIFT_LEFT STABLEHLO_CBRT
    STABLEHLO_CASE
""".split()  # noqa: SIM905 - a list would take 210 lines

# Each table of options that the reader needs: its number in the schema's union, and its first fields. A field
# is NAME:TYPE or NAME:TYPE=DEFAULT, and its type is text, a list of int32, or as in `struct`.
OPTIONS = {
    "Add": (11, "fusedActivationFunction:b"),
    "BatchMatMul": (101, "adjX:? adjY:?"),
    "BidirectionalSequenceLSTM": (
        69,
        "fusedActivationFunction:b cellClip:f projClip:f mergeOutputs:? timeMajor:?=1",
    ),
    "CallOnce": (103, "initSubgraphIndex:i"),
    "Concatenation": (10, "axis:i fusedActivationFunction:b"),
    "Conv2D": (
        1,
        "padding:b strideW:i strideH:i fusedActivationFunction:b dilationWFactor:i=1 dilationHFactor:i=1",
    ),
    "Cumsum": (102, "exclusive:? reverse:?"),
    "DepthToSpace": (94, "blockSize:i"),
    "DepthwiseConv2D": (
        2,
        "padding:b strideW:i strideH:i depthMultiplier:i fusedActivationFunction:b dilationWFactor:i=1 "
        "dilationHFactor:i=1",
    ),
    "Div": (29, "fusedActivationFunction:b"),
    "FakeQuant": (58, "min:f max:f numBits:i narrowRange:?"),
    "FullyConnected": (8, "fusedActivationFunction:b weightsFormat:b keepNumDims:?"),
    "Gather": (23, "axis:i batchDims:i"),
    "Gelu": (116, "approximate:?"),
    "If": (92, "thenSubgraphIndex:i elseSubgraphIndex:i"),
    "LeakyRelu": (75, "alpha:f"),
    "LocalResponseNormalization": (13, "radius:i bias:f alpha:f beta:f"),
    "LSTM": (14, "fusedActivationFunction:b cellClip:f projClip:f kernelType:b"),
    "MirrorPad": (77, "mode:b"),
    "Mul": (21, "fusedActivationFunction:b"),
    "OneHot": (61, "axis:i"),
    "Pack": (59, "valuesCount:i axis:i"),
    "Pool2D": (5, "padding:b strideW:i strideH:i filterWidth:i filterHeight:i fusedActivationFunction:b"),
    "Reducer": (27, "keepDims:?"),
    "Reshape": (17, "newShape:list"),
    "ResizeBilinear": (15, "_:i _:i alignCorners:? halfPixelCenters:?"),
    "ResizeNearestNeighbor": (74, "alignCorners:? halfPixelCenters:?"),
    "RNN": (7, "fusedActivationFunction:b"),
    "SequenceRNN": (31, "timeMajor:? fusedActivationFunction:b"),
    "Softmax": (9, "beta:f"),
    "SpaceToDepth": (19, "blockSize:i"),
    "Split": (35, "numSplits:i"),
    "Squeeze": (30, "squeezeDims:list"),
    "StableHLOComposite": (21, "name:text decompositionSubgraphIndex:i"),
    "StridedSlice": (32, "beginMask:i endMask:i ellipsisMask:i newAxisMask:i shrinkAxisMask:i offset:?"),
    "Sub": (28, "fusedActivationFunction:b"),
    "SVDF": (6, "rank:i fusedActivationFunction:b"),
    "TransposeConv": (49, "padding:b strideW:i strideH:i fusedActivationFunction:b"),
    "UnidirectionalSequenceLSTM": (71, "fusedActivationFunction:b cellClip:f projClip:f timeMajor:?"),
    "Unpack": (64, "num:i axis:i"),
    "VarHandle": (111, "container:text sharedName:text"),
    "While": (93, "condSubgraphIndex:i bodySubgraphIndex:i"),
}
