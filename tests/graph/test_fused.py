"""ONNX Runtime's fused operators and dynamically quantized layers give what it gives."""

import numpy as np
import pytest
from graphs import parse, reference, run_everywhere, sqnr

import bittrue
from bittrue.program import ops

f32, i32, u8 = np.float32, np.int32, np.uint8
RANDOM = np.random.default_rng(2)
CONSTANTS = {
    **{"g": (16,), "b": (16,), "c": (16,), "w": (16, 16), "w3": (16, 48), "b3": (48,), "bias": (1, 2, 5, 5)},
    **{"words": (9, 16), "places": (7, 16), "kinds": (2, 16), "cos": (9, 4), "sin": (9, 4)},
    **{"s": f32(0.01), "z": u8(120), "spans": i32([5, 4, 1, 0]), "first": np.int64([2])},
    "scales": np.linspace(0.005, 0.02, 16, dtype=f32),
    "zeros": RANDOM.integers(100, 150, 16, u8),
    "signed": RANDOM.integers(-64, 64, (16, 16), np.int8),
    "signed3": RANDOM.integers(-64, 64, (16, 48), np.int8),
    "bytes": RANDOM.integers(0, 256, (16, 16), u8),
    "row": RANDOM.integers(0, 256, 16, u8),
    "taps": RANDOM.integers(0, 256, (3, 5, 2), u8),
}
FEEDS = {
    "x": RANDOM.standard_normal((2, 5, 16), f32),
    "ids": RANDOM.integers(0, 9, (2, 5), i32),
    "mask": i32([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]]),
}
ROUND = "q, step, zero = DynamicQuantizeLinear(x)"


def model_of(body):
    text = f"(float[2,5,16] x, int32[2,5] ids, int32[2,5] mask) => (float[] y) {{ {body} }}"
    return parse(text.replace("@", "com.microsoft."), **CONSTANTS)


def agreeing(body):
    """The operators of an artifact that gives ONNX Runtime's answer."""
    artifact = bittrue.compile(model := model_of(body))
    assert sqnr(run_everywhere(artifact, FEEDS)["y"], reference(model, FEEDS)["y"]) > 80
    return artifact


@pytest.mark.parametrize(
    "body",
    [
        "a = @BiasGelu(x, b) d = @FastGelu(a, c) y = @QuickGelu(d)",
        "y = @FusedMatMul<transB=1, alpha=0.5>(x, x)",
        "y = @FusedMatMul<transA=1, transBatchA=1, transBatchB=1>(x, x)",
        'r = Flatten<axis=2>(x) '
        'y = @FusedGemm<activation="LeakyRelu", activation_alpha=0.3, transB=1>(r, w, b)',
        'n, "", "", t = @SkipLayerNormalization(x, x, g, b, c) y = Mul(n, t)',
        "n = @SkipSimplifiedLayerNormalization(x, x, g, c) y = SimplifiedLayerNormalization(n, b)",
        "e, n = @EmbedLayerNormalization(ids, mask, words, places, kinds, g, b, mask) "
        "y = @Attention<num_heads=2>(e, w3, b3, n)",
        "y, n = @QEmbedLayerNormalization(ids, mask, bytes, bytes, bytes, row, row, mask, "
        "s, s, s, s, s, z, z, z, z, z)",
        'y = @Attention<num_heads=2, unidirectional=1, scale=0.1>(x, w3, b3, mask, "", bias)',
        "y = @Attention<num_heads=4, qkv_hidden_sizes=[20, 20, 8], scale=0.1>(x, w3, b3, spans)",
        "y = @MultiHeadAttention<num_heads=2>(x, x, x, b3, mask, bias)",
        "y = @RotaryEmbedding<interleaved=1>(x, first, cos, sin)",
    ],
)  # fmt: skip
def test_fused_operators(body):
    kinds = {type(op) for op in agreeing(body).programs[0].ops}
    assert (ops.Attention in kinds) == ("Attention" in body)
    assert (ops.Normalize in kinds) == ("Normalization" in body)


def layer(name, weights="signed", zero='""', scale="s"):
    return (
        f"{name}0 = MatMulInteger(q, {weights}, zero, {zero}) {name}1 = Cast<to=1>({name}0) "
        f"{name}2 = Mul(step, {scale}) {name} = Mul({name}1, {name}2) "
    )


@pytest.mark.parametrize(
    ("body", "count"),
    [
        (f"{ROUND} {layer('p')} y = Add(b, p)", 1),
        (f"{ROUND} {layer('p')} {layer('r', 'bytes', 'zeros', 'scales')} y = Mul(p, r)", 1),
        (f"{ROUND} {layer('p')} f = Cast<to=1>(q) y = Add(p, f)", 1),
        ("y = @DynamicQuantizeMatMul(x, bytes, s, z, b)", 1),
        (f'{ROUND} y = @MatMulIntegerToFloat(q, signed, step, scales, zero, "", b)', 1),
        (f"{ROUND} y = @QAttention<num_heads=2>(q, signed3, b3, step, s, mask, zero)", 1),
        (f"{ROUND} {layer('y', 'taps', 'z').replace('MatMul', 'Conv')}", 0),
    ],
)
def test_dynamically_quantized_layers(body, count):
    artifact = agreeing(body)
    dense = [each for each in bittrue.inspect(artifact).models[0].layers if each.op == "Dense"]
    assert [each.precision for each in dense] == ["int8"] * count


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("a, kept = @Attention<num_heads=2>(x, w3, b3) y = Neg(kept)", "its output 'kept' is not supported"),
        ("y = @Attention<num_heads=2, do_rotary=1>(x, w3, b3)", "optimize the model without that fusion"),
        (f"{ROUND} p = MatMulInteger(q, signed, zero) y = Cast<to=1>(p)", "not cast to float32 and scaled"),
    ],
)
def test_other_forms_are_refused_with_a_reason(body, reason):
    with pytest.raises(bittrue.BittrueError, match=reason):
        bittrue.compile(model_of(body))


def test_no_approximate_gelu_follows_a_dynamically_quantized_layer():
    program = agreeing(f"{ROUND} {layer('p')} y = Gelu(p)").programs[0]
    assert [op.activation for op in program.ops if isinstance(op, ops.Dense)] == [ops.Activation.NONE]
