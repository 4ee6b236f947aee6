"""Small networks of many kinds, for breadth.py. Their weights are random, so they serve only for speed."""

import numpy as np
import onnx
from onnx import helper, numpy_helper


class Net:
    """A graph with one input, x, written a node at a time as PyTorch's exporter would spell it."""

    def __init__(self, *shape: int) -> None:
        self.shape, self.nodes, self.constants = shape, [], []
        self.random = np.random.default_rng(0)

    def op(self, kind: str, *inputs: object, **attributes: object) -> str:
        """Inputs that are not names become constants."""
        name = f"{kind}_{len(self.nodes)}"
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        self.nodes.append(helper.make_node(kind, names, [name], name, **attributes))
        return name

    def constant(self, value: object) -> str:
        array = np.asarray(value)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def noise(self, *shape: int, spread: float = 0.1, mean: float = 0) -> np.ndarray:
        return self.random.standard_normal(shape, np.float32) * spread + mean

    def conv(self, x, inputs, outputs, size=1, stride=1, *, groups=1, dilation=1, pad=None, axes=2) -> str:
        terms = inputs // groups * size**axes
        weights = self.noise(outputs, inputs // groups, *[size] * axes, spread=(1.5 / terms) ** 0.5)
        pad = size // 2 * dilation if pad is None else pad
        window = {"kernel_shape": [size] * axes, "strides": [stride] * axes, "dilations": [dilation] * axes}
        return self.op("Conv", x, weights, self.noise(outputs), group=groups, pads=[pad] * 2 * axes, **window)

    def linear(self, x: str, inputs: int, outputs: int) -> str:
        product = self.op("MatMul", x, self.noise(inputs, outputs, spread=inputs**-0.5))
        return self.op("Add", product, self.noise(outputs))

    def relu(self, x: str) -> str:
        return self.op("Relu", x)

    def silu(self, x: str) -> str:
        return self.op("Mul", x, self.op("Sigmoid", x))

    def layer_norm(self, x: str, width: int) -> str:
        return self.op("LayerNormalization", x, self.noise(width, mean=1), self.noise(width), axis=-1)

    def shuffle(self, x: str, shape: list[int], order: list[int], result: list[int] | None = None) -> str:
        x = self.op("Transpose", self.op("Reshape", x, shape), perm=order)
        return self.op("Reshape", x, result) if result else x

    def feed_forward(self, x: str, width: int) -> str:
        wide = self.linear(self.layer_norm(x, width), width, 4 * width)
        return self.linear(self.op("Gelu", wide), 4 * width, width)

    def attention(self, x: str, batch: int, tokens: int, width: int, heads: int, bias: bool = False) -> str:
        split = [batch, tokens, heads, width // heads]
        orders = [0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]
        q, k, v = (self.shuffle(self.linear(x, width, width), split, order) for order in orders)
        scores = self.op("Mul", self.op("MatMul", q, k), (width // heads) ** -0.5)
        if bias:
            scores = self.op("Add", scores, self.noise(1, heads, tokens, tokens))
        mixed = self.op("MatMul", self.op("Softmax", scores, axis=-1), v)
        joined = self.op("Reshape", self.op("Transpose", mixed, perm=[0, 2, 1, 3]), [batch, tokens, width])
        return self.linear(joined, width, width)

    def excite(self, x: str, width: int, narrow: int) -> str:
        squeezed = self.relu(self.conv(self.op("GlobalAveragePool", x), width, narrow))
        return self.op("Mul", x, self.op("Sigmoid", self.conv(squeezed, narrow, width)))

    def stem(self, width: int) -> str:
        return self.relu(self.conv("x", 3, width, 3, 2))

    def classifier(self, x: str, width: int) -> onnx.ModelProto:
        pooled = self.op("Flatten", self.op("GlobalAveragePool", x))
        return self.model(self.op("Gemm", pooled, self.noise(100, width), self.noise(100), transB=1))

    def model(self, output: str) -> onnx.ModelProto:
        x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, self.shape)
        y = helper.make_empty_tensor_value_info(output)
        graph = helper.make_graph(self.nodes, "breadth", [x], [y], self.constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)
        return onnx.shape_inference.infer_shapes(model, strict_mode=True)


def convnext() -> onnx.ModelProto:
    """A block of each of ConvNeXt-T's first three stages."""
    n, x, inputs = Net(1, 3, 224, 224), "x", 3
    for width, stride in (96, 4), (192, 2), (384, 2):
        x, inputs = n.conv(x, inputs, width, stride, stride, pad=0), width
        y = n.op("Transpose", n.conv(x, width, width, 7, groups=width), perm=[0, 2, 3, 1])
        y = n.op("Mul", n.feed_forward(y, width), n.noise(width, mean=0.5))
        x = n.op("Add", x, n.op("Transpose", y, perm=[0, 3, 1, 2]))
    return n.classifier(x, inputs)


def bottlenecks(stages: list[tuple[int, int, int]], excite: bool = False) -> onnx.ModelProto:
    """Two blocks for each stage of (inner width, outer width, channels in a group), from 56x56 down."""
    n, inputs = Net(1, 3, 224, 224), 32
    x = n.stem(inputs)
    for inner, outer, group in stages:
        x, inputs = n.conv(x, inputs, outer, 1, 2), outer
        for _ in range(2):
            y = n.relu(n.conv(n.relu(n.conv(x, outer, inner)), inner, inner, 3, groups=inner // group))
            y = n.excite(y, inner, inner // 4) if excite else y
            x = n.relu(n.op("Add", n.conv(y, inner, outer), x))
    return n.classifier(x, inputs)


def inverted_residuals(excite: bool = False) -> onnx.ModelProto:
    """MobileNetV2's blocks, or with squeeze-excite and SiLU, EfficientNet-B0's."""
    n, inputs = Net(1, 3, 224, 224), 16
    x, activation = n.stem(inputs), n.silu if excite else n.relu
    for outputs, size in (24, 3), (40, 5), (80, 3), (192, 5):
        for stride in 2, 1:
            wide = 6 * inputs
            y = activation(n.conv(activation(n.conv(x, inputs, wide)), wide, wide, size, stride, groups=wide))
            y = n.conv(n.excite(y, wide, inputs // 4) if excite else y, wide, outputs)
            x, inputs = n.op("Add", x, y) if stride == 1 else y, outputs
    return n.classifier(x, inputs)


def residuals(batch: int = 1) -> onnx.ModelProto:
    """ResNet-10."""
    n, inputs = Net(batch, 3, 224, 224), 32
    x = n.stem(inputs)
    for width in 64, 128, 256, 512:
        y = n.conv(n.relu(n.conv(x, inputs, width, 3, 2)), width, width, 3)
        x, inputs = n.relu(n.op("Add", y, n.conv(x, inputs, width, 1, 2))), width
    return n.classifier(x, inputs)


def densenet() -> onnx.ModelProto:
    """A dense block at 28x28: a norm and a ReLU before each Conv, on a growing Concat."""
    n, width = Net(1, 3, 224, 224), 128
    x = n.op("AveragePool", n.conv("x", 3, width, 4, 4, pad=0), kernel_shape=[2, 2], strides=[2, 2])
    for _ in range(8):
        y = n.op("BatchNormalization", x, *(n.noise(width, mean=mean) for mean in (1, 0, 0, 1)))
        y = n.conv(n.relu(n.conv(n.relu(y), width, 128)), 128, 32, 3)
        x, width = n.op("Concat", x, y, axis=1), width + 32
    return n.classifier(x, width)


def unet() -> onnx.ModelProto:
    n, x, inputs, skips = Net(1, 3, 512, 512), "x", 3, []

    def twice(x: str, inputs: int, width: int) -> str:
        return n.relu(n.conv(n.relu(n.conv(x, inputs, width, 3)), width, width, 3))

    for width in 16, 32, 64:
        skips.append(twice(x, inputs, width))
        x, inputs = n.op("MaxPool", skips[-1], kernel_shape=[2, 2], strides=[2, 2]), width
    x = twice(x, 64, 128)
    for width in 64, 32, 16:
        weights = n.noise(2 * width, width, 2, 2, spread=width**-0.5)
        x = n.op("ConvTranspose", x, weights, n.noise(width), kernel_shape=[2, 2], strides=[2, 2])
        x = twice(n.op("Concat", skips.pop(), x, axis=1), 2 * width, width)
    return n.model(n.op("Sigmoid", n.conv(x, 16, 1)))


def super_resolution() -> onnx.ModelProto:
    """FSRCNN's shape, with PReLU and 12 channels, from 360p to 720p."""
    n, x, inputs = Net(1, 3, 360, 640), "x", 3
    for width, size in (32, 5), (12, 1), (12, 3), (12, 3), (32, 1):
        x = n.op("PRelu", n.conv(x, inputs, width, size), n.noise(width, 1, 1, spread=0.05, mean=0.2))
        inputs = width
    return n.model(n.op("DepthToSpace", n.conv(x, 32, 12, 3), blocksize=2, mode="CRD"))


def few_channels() -> onnx.ModelProto:
    """A denoiser of 8 channels, at 720p throughout."""
    n = Net(1, 3, 720, 1280)
    x = n.relu(n.conv(n.relu(n.conv(n.relu(n.conv("x", 3, 8, 3)), 8, 8, 3)), 8, 8, 3))
    return n.model(n.op("Add", n.conv(x, 8, 3, 3), "x"))


def instance_norm() -> onnx.ModelProto:
    """Fast style transfer: reflected padding, Conv, InstanceNorm, ReLU."""
    n, x, inputs = Net(1, 3, 256, 256), "x", 3
    for width, stride in (32, 1), (64, 2), (128, 2), (128, 1), (128, 1):
        x = n.conv(n.op("Pad", x, [0, 0, 1, 1] * 2, mode="reflect"), inputs, width, 3, stride, pad=0)
        x, inputs = n.relu(n.op("InstanceNormalization", x, n.noise(width, mean=1), n.noise(width))), width
    return n.model(n.conv(x, inputs, 3, 3))


def group_norm() -> onnx.ModelProto:
    """Two residual blocks of a diffusion model's decoder, at 64x64."""
    n, width = Net(1, 4, 64, 64), 128

    def layer(x: str) -> str:
        x = n.op("InstanceNormalization", n.op("Reshape", x, [0, 32, -1]), np.ones(32), np.zeros(32))
        x = n.op("Mul", n.op("Reshape", x, [1, width, 64, 64]), n.noise(width, 1, 1, mean=1))
        return n.conv(n.silu(n.op("Add", x, n.noise(width, 1, 1))), width, width, 3)

    x = n.conv("x", 4, width, 3)
    for _ in range(2):
        x = n.op("Add", x, layer(layer(x)))
    return n.model(n.conv(x, width, 3, 3))


def dilated_1d() -> onnx.ModelProto:
    """WaveNet's gated layers, over a second of audio."""
    n = Net(1, 1, 16000)
    x = n.conv("x", 1, 64, 3, axes=1)
    for dilation in 1, 4, 16, 64, 256:
        a, b = (n.op(f, n.conv(x, 64, 64, 3, dilation=dilation, axes=1)) for f in ("Tanh", "Sigmoid"))
        x = n.op("Add", x, n.conv(n.op("Mul", a, b), 64, 64, axes=1))
    return n.model(n.conv(x, 64, 1, axes=1))


def depthwise_1d() -> onnx.ModelProto:
    """QuartzNet's long depthwise windows, over 1,000 frames."""
    n = Net(1, 64, 1000)
    x = n.relu(n.conv("x", 64, 256, axes=1))
    for size in 33, 39, 51, 63:
        x = n.relu(n.conv(n.conv(x, 256, 256, size, groups=256, axes=1), 256, 256, axes=1))
    return n.model(n.conv(x, 256, 29, axes=1))


def windowed_attention() -> onnx.ModelProto:
    """Swin-T's first stage: 64 windows of 49 tokens, once in place and once rolled."""
    n, width, order = Net(1, 3, 224, 224), 96, [0, 1, 3, 2, 4, 5]

    def roll(x: str, by: int) -> str:
        for axis in (1, 2) if by else ():
            parts = (n.op("Slice", x, [start], [end], [axis]) for start, end in ((by, 56), (0, by)))
            x = n.op("Concat", *parts, axis=axis)
        return x

    x = n.op("Transpose", n.conv("x", 3, width, 4, 4, pad=0), perm=[0, 2, 3, 1])
    for shift in 0, 3:
        y = n.shuffle(roll(n.layer_norm(x, width), shift), [1, 8, 7, 8, 7, width], order, [64, 49, width])
        y = n.attention(y, 64, 49, width, 3, bias=True)
        x = n.op("Add", x, roll(n.shuffle(y, [1, 8, 8, 7, 7, width], order, [1, 56, 56, width]), -shift))
        x = n.op("Add", x, n.feed_forward(x, width))
    return n.model(n.op("ReduceMean", x, [1, 2], keepdims=0))


def encoder(tokens: int, width: int, heads: int) -> onnx.ModelProto:
    """One layer of a transformer."""
    n = Net(1, tokens, width)
    x = n.op("Add", "x", n.attention(n.layer_norm("x", width), 1, tokens, width, heads))
    return n.model(n.op("Add", x, n.feed_forward(x, width)))


def large_mlp() -> onnx.ModelProto:
    n, x, inputs = Net(1, 2048), "x", 2048
    for width in 4096, 4096, 2048:
        x = n.relu(n.op("Gemm", x, n.noise(width, inputs, spread=inputs**-0.5), n.noise(width), transB=1))
        inputs = width
    return n.model(x)


def long_lstm() -> onnx.ModelProto:
    """Two layers of 256 units, over 1,000 steps."""
    n, x, inputs, units = Net(1000, 1, 80), "x", 80, 256
    for _ in range(2):
        weights = (n.noise(1, 4 * units, terms, spread=terms**-0.5) for terms in (inputs, units))
        x = n.op("LSTM", x, *weights, n.noise(1, 8 * units), hidden_size=units)
        x, inputs = n.op("Squeeze", x, [1]), units
    return n.model(n.linear(x, units, 32))


def segmenter_head(kind: str) -> onnx.ModelProto:
    """19 classes at an eighth of 512x512, resized, and then their ArgMax or Softmax."""
    n = Net(1, 128, 64, 64)
    x = n.conv(n.relu(n.conv("x", 128, 128)), 128, 19)
    return n.model(n.op(kind, n.op("Resize", x, "", [1.0, 1.0, 8.0, 8.0], mode="linear"), axis=1))


def vocabulary_softmax() -> onnx.ModelProto:
    """A recognizer's head: 200 frames by 6,625 symbols."""
    n = Net(1, 200, 128)
    return n.model(n.op("Softmax", n.linear("x", 128, 6625), axis=-1))


def tiny() -> onnx.ModelProto:
    """Nothing but the cost of a call."""
    n = Net(1, 16)
    return n.model(n.linear(n.relu(n.linear("x", 16, 16)), 16, 4))
