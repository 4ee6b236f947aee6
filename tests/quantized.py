"""Small float models to quantize, and ways to look at the result."""

import graphs
import numpy as np

import bittrue
from bittrue.compiler import build


def samples(model, count=40, seed=0, low=-1.0, high=1.0):
    """Smooth random inputs, since neighbouring pixels are alike in real ones."""
    shape = [axis.dim_value for axis in model.graph.input[0].type.tensor_type.shape.dim]
    noise = np.random.default_rng(seed).uniform(0, 1, (count, *shape[1:]))
    smooth = (noise + np.roll(noise, 1, -1) + np.roll(noise, 1, 1)) / 3
    return np.float32(low + (high - low) * (smooth - smooth.min()) / np.ptp(smooth))


def quantize(model, data=None, **options):
    return bittrue.quantize(model, samples(model) if data is None else data, threads=1, **options)


def outputs(model, data):
    """ONNX Runtime's first output for each sample."""
    session = graphs.plain_session(graphs.as_proto(model))
    return np.concatenate([session.run(None, {session.get_inputs()[0].name: x[None]})[0] for x in data])


def runner(model, **options):
    return bittrue.Runner(bittrue.Artifact([build(bittrue.graph.load(model))]), **options)


def fidelity(model, result, data=None):
    """The SQNR of the quantized model on new samples."""
    data = samples(model, 12, seed=1) if data is None else data
    return graphs.sqnr(outputs(result.model, data), outputs(model, data))


def grids(model):
    """(scale, zero point) by the name that each rounded tensor has in the float model."""
    return {
        node.inputs[0].name.removesuffix(".eq").removesuffix(".float"): tuple(
            v.const_value.numpy() for v in node.inputs[1:]
        )
        for node in model.graph
        if node.op_type == "QuantizeLinear"
    }


def integer_weights(model, name):
    return model.graph.node(name).inputs[1].producer().inputs[0].const_value.numpy()


def network(side=12):
    """A classifier with a residual block, a depthwise layer and a Concat."""
    random = np.random.default_rng(0)
    shapes = {
        "w1": (16, 3, 3, 3),
        "w2": (16, 1, 3, 3),
        "w3": (16, 16, 1, 1),
        "w4": (8, 16, 1, 1),
        "w5": (10, 24),
    }
    weights = {n: np.float32(random.standard_normal(s) / np.sqrt(np.prod(s[1:]))) for n, s in shapes.items()}
    return graphs.parse(
        f"""(float[1,3,{side},{side}] x) => (float[1,10] y) {{
        a = Conv<pads=[1,1,1,1]>(x, w1, b1)
        ar = Relu(a)
        b = Conv<pads=[1,1,1,1], group=16>(ar, w2)
        br = Clip(b, zero, six)
        c = Conv(br, w3)
        sum = Add(c, ar)
        d = Conv(sum, w4)
        both = Concat<axis=1>(d, sum)
        peak = MaxPool<kernel_shape=[{side},{side}]>(both)
        flat = Flatten(peak)
        y = Gemm<transB=1>(flat, w5) }}""",
        b1=(16,),
        zero=np.float32(0),
        six=np.float32(6),
        **weights,
    )
