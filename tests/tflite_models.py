"""Small .tflite files, written with LiteRT's own schema, and their results in its reference kernels."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import bittrue


def filled(kind, **fields):
    record = getattr(schema, f"{kind}T")()
    for name, value in fields.items():
        assert hasattr(record, name), name
        setattr(record, name, value)
    return record


class Net:
    """Tensors are numbers. In a quantized net, each result has a scale and a zero point of its own."""

    def __init__(self, dtype="float32", parent=None):
        self.dtype, self.random = np.dtype(dtype), np.random.default_rng(0)
        self.model = parent.model if parent else filled("Model", version=3, buffers=[schema.BufferT()])
        self.graph = filled("SubGraph", tensors=[], inputs=[], outputs=[], operators=[])
        self.model.subgraphs = [*(self.model.subgraphs or ()), self.graph]
        self.index, self.shapes, self.samples = len(self.model.subgraphs) - 1, {}, {}

    def tensor(self, shape=(), dtype=None, data=None, span=None, like=None, **fields):
        """`span` is the range of a quantized tensor, and `like` a tensor whose type and scale it shares."""
        dtype, at = np.dtype(dtype or self.dtype), len(self.graph.tensors)
        if span and dtype.kind != "f":
            limits = np.iinfo(dtype)
            low, high = (-max(np.abs(span)), max(np.abs(span))) if dtype == np.int16 else span
            scale = (high - low) / (limits.max + 1 - limits.min)
            zero = [round(limits.min - low / scale)]
            fields["quantization"] = filled("QuantizationParameters", scale=[scale], zeroPoint=zero)
        fields = {"type": getattr(schema.TensorType, dtype.name.upper()), "name": f"t{at}", **fields}
        if like is not None:
            fields |= {key: getattr(self.graph.tensors[like], key) for key in ("type", "quantization")}
        if data is not None:
            fields["buffer"] = self.buffer(np.asarray(data, dtype).tobytes())
        self.graph.tensors.append(filled("Tensor", shape=list(shape), **fields))
        return at

    def buffer(self, content):
        self.model.buffers.append(filled("Buffer", data=np.frombuffer(content, np.uint8)))
        return len(self.model.buffers) - 1

    def input(self, *shape, dtype=None, within=(-2, 2.5), **fields):
        self.graph.inputs.append(at := self.tensor(shape, dtype, span=None if dtype else within, **fields))
        self.samples[at] = within
        return at

    def const(self, values, dtype="int32"):
        return self.tensor(np.shape(values), dtype, values)

    def weights(self, *shape, axis=None, dtype=None, size=0.4, offset=0):
        """Random ones. int8 is symmetric, with a scale for each index of any `axis`."""
        dtype = np.dtype(dtype or {"int16": "int8"}.get(self.dtype.name, self.dtype))
        values = self.random.uniform(-size, size, shape) + offset
        if dtype.kind == "f":
            return self.const(values, dtype)
        if dtype == np.uint8:
            return self.tensor(shape, dtype, self.random.integers(0, 256, shape), span=(-size, size * 1.2))
        count, most = 1 if axis is None else shape[axis], np.iinfo(dtype).max
        scale = list(size / most * self.random.uniform(0.7, 1, count))
        own = filled(
            "QuantizationParameters", scale=scale, zeroPoint=[0] * count, quantizedDimension=axis or 0
        )
        return self.tensor(shape, dtype, self.random.integers(-most, most + 1, shape), quantization=own)

    def bias(self, count, x, w):
        values, sides = (
            self.random.uniform(-1, 1, count),
            [self.graph.tensors[at].quantization for at in (x, w)],
        )
        if not all(sides):
            return self.const(values, "float32")
        scale = np.multiply(sides[0].scale, sides[1].scale)
        own = filled("QuantizationParameters", scale=list(scale), zeroPoint=[0] * len(scale))
        dtype = "int64" if self.dtype == np.int16 else "int32"
        return self.tensor([count], dtype, np.rint(values / scale), quantization=own)

    def op(self, code, *inputs, options=None, custom=None, count=1, out=None, more=None, **fields):
        """`options` names its table of `fields`. `out` has keywords of `tensor`, or a list of them."""
        number = getattr(schema.BuiltinOperator, code, schema.BuiltinOperator.CUSTOM)
        named = filled("OperatorCode", builtinCode=number, deprecatedBuiltinCode=min(number, 127))
        named.version = 2 if code == "BROADCAST_TO" else 1  # which has no first version
        named.customCode = code if number == schema.BuiltinOperator.CUSTOM else None
        self.model.operatorCodes = [*(self.model.operatorCodes or ()), named]
        forms = out if isinstance(out, list) else [{"span": (-3.1, 4.3)} if out is None else out] * count
        outputs = [self.tensor(**form) for form in forms]
        step = filled("Operator", opcodeIndex=len(self.model.operatorCodes) - 1, **more or {})
        step.inputs, step.outputs = [-1 if at is None else at for at in inputs], outputs
        step.customOptions = custom and list(custom)
        if options:
            second = "2" * (not hasattr(schema.BuiltinOptions, f"{options}Options"))
            union = getattr(schema, f"BuiltinOptions{second}")
            setattr(step, f"builtinOptions{second}Type", getattr(union, f"{options}Options"))
            setattr(step, f"builtinOptions{second}", filled(f"{options}Options", **fields))
        self.graph.operators.append(step)
        return outputs[0] if len(outputs) == 1 else outputs

    def move(self, code, x, *rest, **keywords):
        """An operator whose result has its input's type and scale."""
        return self.op(code, x, *rest, out={"like": x}, **keywords)

    def image(self, *shape):
        """An input as after a layer, where ONNX has its channels first."""
        window = {"strideW": 1, "strideH": 1, "filterWidth": 1, "filterHeight": 1}
        return self.move("MAX_POOL_2D", self.input(*shape or (1, 5, 6, 4)), options="Pool2D", **window)

    def returns(self, outputs):
        self.graph.outputs = np.ravel(outputs).tolist()
        return self

    def save(self, path):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        path.write_bytes(builder.Output())
        return path


def reference(path, kernels=OpResolverType.BUILTIN_REF, shapes=None):
    interpreter = Interpreter(str(path), experimental_op_resolver_type=kernels)
    for port in interpreter.get_input_details() if shapes else ():
        interpreter.resize_tensor_input(port["index"], shapes[port["name"]])
    interpreter.allocate_tensors()
    return interpreter


def step(interpreter, feeds):
    """The real values of each output, and its scale, for real `feeds`."""
    for port in interpreter.get_input_details():
        x, (scale, zero) = feeds[port["name"]], port["quantization"]
        interpreter.set_tensor(
            port["index"], np.asarray(np.rint(x / scale) + zero if scale else x, port["dtype"])
        )
    interpreter.invoke()
    results = {}
    for port in interpreter.get_output_details():
        y, (scale, zero) = interpreter.get_tensor(port["index"]), port["quantization"]
        results[port["name"]] = ((y.astype(np.float32) - zero) * np.float32(scale) if scale else y), scale
    return results


def sample(interpreter, random, ranges=None):
    """Feeds whose values a quantized input can hold."""
    feeds = {}
    for port in interpreter.get_input_details():
        x = random.uniform(*(ranges or {}).get(port["index"], (0, 1)), port["shape"])
        if scale := port["quantization"][0]:
            limits, zero = np.iinfo(port["dtype"]), port["quantization"][1]
            x = np.rint(x / scale).clip(limits.min - zero, limits.max - zero) * scale
        feeds[port["name"]] = np.asarray(x, np.float32 if scale else port["dtype"])
    return feeds


def check(
    net, folder, steps=1, within=2e-5, runs=2, fresh=False, kernels=OpResolverType.BUILTIN_REF, **options
):
    """The compiled file beside LiteRT, over some runs. Quantized results may differ by so many `steps`."""
    path = net.save(folder / "model.tflite")
    artifact, theirs = bittrue.compile(path, **options), reference(path, kernels, options.get("shapes"))
    with bittrue.Runner(artifact) as runner:
        for _ in range(runs):
            feeds = sample(theirs, net.random, net.samples)
            if fresh:
                theirs.reset_all_variables()
            actual, expected = runner.run(feeds), step(theirs, feeds)
            assert list(actual) == list(expected)
            for name, (values, scale) in expected.items():
                assert (actual[name].shape, actual[name].dtype) == (values.shape, values.dtype)
                room = scale * (steps + 0.01) or within * np.abs(values).max() * (values.dtype.kind == "f")
                assert np.abs(actual[name] - values).max() <= room, (name, actual[name], values)
    return artifact
