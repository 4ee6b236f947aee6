"""Targets with one scale for each tensor: gated activations, their ranges, and a detector's tail."""

from dataclasses import replace

import graphs
import numpy as np
import pytest
from quantized import fidelity, grids, outputs, quantize, samples

import bittrue
from bittrue.targets.profile import Profile, Rules

FREE_GATES = {"silu_gate_cost": 0, "hard_swish_gate_cost": 0}
NPU = Profile("npu", rules=Rules(round_everything=True, precisions=("int8", "int16"), **FREE_GATES))
SWISHES = [
    "{y}g = Sigmoid({x}) {y} = Mul({x}, {y}g)",
    "{y}n = Neg({x}) {y}e = Exp({y}n) {y}d = Add({y}e, one) {y} = Div({x}, {y}d)",
    "{y} = HardSwish({x})",
    "{y}g = HardSigmoid<alpha=0.166667>({x}) {y} = Mul({y}g, {x})",
    "{y}s = Add({x}, three) {y}g = Clip({y}s, zero, six) {y}m = Mul({x}, {y}g) {y} = Div({y}m, six)",
    "{y}s = Add({x}, three) {y}g = Clip({y}s, zero, six) {y}m = Div({y}g, six) {y} = Mul({y}m, {x})",
]
NUMBERS = {name: np.float32(x) for name, x in {"zero": 0, "one": 1, "three": 3, "six": 6}.items()}
NUMBERS |= {name: np.int64([x]) for name, x in {"first": 0, "half": 4, "last": 8, "axis": 1}.items()}
NUMBERS["tiny"] = np.float32(0.01)
CHANNELS = 8


def gates(result):
    return [node for node in result.model.graph if node.op_type == "Conv" and node.name.endswith(".gate")]


def uneven(body, outputs="float[] y", bias=0, after=""):
    """`a` has channels that differ a thousandfold, and the depthwise layer that reads `b` evens them."""
    random, spread = np.random.default_rng(0), np.geomspace(30, 0.03, CHANNELS).reshape(-1, 1, 1, 1)
    return graphs.parse(
        f"""(float[1,8,8,8] x) => ({outputs}) {{
        a = Conv(x, w, c) {body} y = Conv<group=8, pads=[1,1,1,1]>(b, v) {after} }}""",
        w=np.float32(random.standard_normal((8, 8, 1, 1)) * spread),
        c=np.full(8, bias, np.float32),
        v=np.float32(random.standard_normal((8, 1, 3, 3)) / spread),
        mild=np.float32(random.choice([-0.3, 0.3], (8, 8, 1, 1)) * spread**0.1),
        grouped=np.int64([1, 2, 4, 8, 8]),
        flat=np.int64([1, 8, 8, 8]),
        **NUMBERS,
    )


@pytest.mark.parametrize("swish", SWISHES)
def test_each_spelling_is_gated_and_saves_the_small_channels(swish):
    model = uneven(swish.format(x="a", y="b"))
    gated, plain = quantize(model, target=NPU), quantize(model, target=NPU, plain=True)
    assert (len(gates(gated)), len(gates(plain))) == (1, 0)
    assert fidelity(model, gated) > max(30, fidelity(model, plain) + 15)
    for result in (gated, plain):
        kinds = {node.op_type.removeprefix("De").capitalize() for node in result.model.graph}
        assert kinds <= {"Quantizelinear", "Conv", "Sigmoid", "Clip", "Mul", "Hardswish"}


@pytest.mark.parametrize(
    "between",
    [
        "p, q = Split<axis=1, num_outputs=2>(r) b = Concat<axis=1>(p, q)",
        "k = Reshape(r, grouped) t = Transpose<perm=[0,2,1,3,4]>(k) b = Reshape(t, flat)",
        "b = MaxPool<kernel_shape=[2,2]>(r)",
        "m = GlobalAveragePool(r) e = Conv<group=8, pads=[1,1,1,1]>(m, v) s = Sigmoid(e) b = Mul(r, s)",
        "b = Add(r, a)",
        "m = Mul(r, three) b = Sub(tiny, m)",
        "p = Slice(r, first, half, axis) q = Slice(r, half, last, axis) b = Concat<axis=1>(p, q)",
    ],
)
def test_gains_pass_through(between):
    result = quantize(uneven(f"r = HardSwish(a) {between}"), target=NPU)
    assert gates(result) and "b.eq" in {value.name for node in result.model.graph for value in node.outputs}


@pytest.mark.parametrize("target", ["kneron", "cvitek"])
def test_symmetric_targets_are_gated_too(target):
    model = uneven(SWISHES[0].format(x="a", y="b"))
    gated, plain = (quantize(model, target=target, plain=plain) for plain in (False, True))
    assert gates(gated) and fidelity(model, gated) > fidelity(model, plain) + 6
    feeds = {"x": samples(model, 1, seed=2)}
    compiled = graphs.run_everywhere(bittrue.compile(gated.model), feeds)
    assert graphs.sqnr(compiled["y"], graphs.reference(gated.model, feeds)["y"]) > 35


@pytest.mark.parametrize(
    ("costs", "gated"),
    [
        ({}, ["a.gate", "d.gate"]),
        ({"silu_gate_cost": 20}, ["a.gate"]),
        ({"gate_cost_per_channel": 0.05, "silu_gate_budget": 0.1}, ["a.gate"]),
    ],
)
def test_a_gate_must_pay_for_its_time(costs, gated):
    """The second activation's channels differ only a little."""
    after = f"d = Conv(y, mild) {SWISHES[0].format(x='d', y='e')} z = Conv(e, mild)"
    model = uneven(SWISHES[0].format(x="a", y="b"), "float[] z", after=after)
    target = replace(NPU, rules=replace(NPU.rules, **costs))
    result = quantize(model, target=target)
    assert [node.name for node in gates(result)] == gated
    assert fidelity(model, result) > 27


def least(result, name):
    scale, zero_point = grids(result.model)[name]
    return -float(scale) * int(zero_point)


@pytest.mark.parametrize(("swish", "floor"), [(SWISHES[0], -6.4), (SWISHES[4], -3)])
def test_no_range_is_spent_on_what_an_activation_discards(swish, floor):
    body = swish.format(x="a", y="b")
    alone = quantize(uneven(body, bias=-20), target=NPU, effort="fast")
    assert least(alone, "a") == pytest.approx(floor, abs=0.2)
    assert "Clip" not in {node.op_type for node in alone.model.graph}
    shared = quantize(uneven(f"{body} z = Neg(a)", "float[] y, float[] z", -20), target=NPU, effort="fast")
    assert least(shared, "a") < -50


def test_a_few_outliers_do_not_set_a_hidden_range():
    model = graphs.parse(
        """(float[1,8,8,8] x) => (float[] y, float[] z) {
        a = Conv(x, w) b = Exp(a) c = Conv(b, v) y = Tanh(c) z = Conv(x, w) }""",
        w=np.eye(8, dtype=np.float32).reshape(8, 8, 1, 1),
        v=(8, 8, 1, 1),
    )
    data = samples(model, 80)
    data[[1, 7], :, 0, 0] = 5  # neither is held out, where the harm to it would count
    result = quantize(model, data, target=replace(NPU, rules=replace(NPU.rules, precisions=("int8",))))
    tops = {name: float(scale) * (255 - int(zero)) for name, (scale, zero) in grids(result.model).items()}
    assert tops["b"] < 10 and min(tops["x"], tops["z"]) > 4


def detector(tail):
    text = f"(float[1,8,8,8] x) => (float[] y) {{ box = Conv(x, w) logit = Conv(x, v) {tail} }}"
    constants = {
        "stride": np.float32(100),
        "start": np.int64([1]),
        "end": np.int64([4]),
        "axis": np.int64([1]),
    }
    return graphs.parse(text, w=(4, 8, 1, 1), v=(4, 8, 1, 1), **constants)


def test_boxes_and_scores_share_no_scale():
    model = detector("e = Abs(box) p = Mul(e, stride) s = Sigmoid(logit) y = Concat<axis=1>(p, s)")
    result, data = quantize(model, target=NPU), samples(model, 4, seed=1)
    assert set(grids(result.model)) == {"x", "box", "logit"}
    assert graphs.sqnr(outputs(result.model, data)[:, 4:], outputs(model, data)[:, 4:]) > 35


def test_any_other_tail_is_quantized():
    result = quantize(detector("s = Add(box, logit) y = Slice(s, start, end, axis)"), target=NPU)
    assert {"s", "y"} <= set(grids(result.model))


def test_promoting_the_first_layer_leaves_the_input_int8():
    model = uneven("b = HardSwish(a)")
    first = grids(quantize(model, target=NPU, layer_precision={"a": "int16"}).model)
    assert (first["x"][1].dtype, first["a"][1].dtype) == (np.uint8, np.int16)
    assert grids(quantize(model, target=NPU, precision="int16").model)["x"][1].dtype == np.int16


class RandomNetwork:
    """The blocks of small detectors in any order, with uneven channels. Every map has one shape."""

    def __init__(self, seed):
        self.random, self.lines, self.maps = np.random.default_rng(seed), [], ["x"]
        self.constants = {"grouped": np.int64([1, 2, 4, 8, 8]), "flat": np.int64([1, 8, 8, 8]), **NUMBERS}
        blocks = [self.layer] * 3 + [self.swish, self.add, self.join, self.shuffle, self.pool, self.excite]
        blocks += [self.offset]
        self.maps.append(self.layer("x"))
        for _ in range(6):
            self.maps.append(self.pick(blocks)(self.maps[-1]))
        self.model = graphs.parse(
            f"(float[1,8,8,8] x) => (float[] {self.conv(self.maps[-1])}) {{ {' '.join(self.lines)} }}",
            **self.constants,
        )

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def op(self, template, **names):
        self.lines.append(template.format(y=(name := f"t{len(self.lines)}"), **names))
        return name

    def conv(self, x, outputs=CHANNELS):
        name, group = f"w{len(self.lines)}", self.pick([1, 2, outputs])
        weights = self.random.standard_normal((outputs, CHANNELS // group, 3, 3)) * np.sqrt(group) / 8
        spread = np.exp(self.random.uniform(-3, 1.5, outputs))
        self.constants[name] = np.float32(weights * spread.reshape(-1, 1, 1, 1))
        self.constants[f"{name}b"] = np.float32(self.random.standard_normal(outputs) * spread)
        return self.op("{y} = Conv<group={g}, pads=[1,1,1,1]>({x}, {w}, {w}b)", x=x, w=name, g=group)

    def swish(self, x):
        return self.op(self.pick(SWISHES), x=x)

    def layer(self, x, outputs=CHANNELS):
        rest = self.pick([self.swish] * 4 + [lambda y: y, lambda y: self.op("{y} = Relu({x})", x=y)])
        return rest(self.conv(x, outputs))

    def add(self, x):
        return self.op("{y} = Add({x}, {other})", x=x, other=self.pick(self.maps))

    def offset(self, x):
        name = f"c{len(self.lines)}"
        self.constants[name] = np.float32(self.random.normal(0, 0.1, self.pick([(), (8, 1, 1), (8,)])))
        return self.op(self.pick(["{y} = Add({x}, {c})", "{y} = Sub({c}, {x})"]), x=x, c=name)

    def join(self, x):
        split = self.pick(
            ["{y}, {y}r = Split<axis=1, num_outputs=2>({x})", "{y} = Slice({x}, half, last, axis)"]
        )
        kept, new = self.op(split, x=self.pick(self.maps)), self.layer(x, CHANNELS // 2)
        joined = self.op("{y} = Concat<axis=1>({new}, {kept})", kept=kept, new=new)
        return self.pick([self.swish, self.shuffle, lambda y: y])(joined)

    def shuffle(self, x):
        text = (
            "{y}k = Reshape({x}, grouped) {y}t = Transpose<perm=[0,2,1,3,4]>({y}k) {y} = Reshape({y}t, flat)"
        )
        return self.op(text, x=x)

    def pool(self, x):
        kind = self.pick(["MaxPool", "AveragePool"])
        return self.op("{y} = {kind}<kernel_shape=[3,3], pads=[1,1,1,1]>({x})", x=x, kind=kind)

    def excite(self, x):
        logits = self.conv(self.layer(self.op("{y} = GlobalAveragePool({x})", x=x)))
        kind = self.pick(["Sigmoid", "HardSigmoid"])
        return self.op("{y}g = {kind}({logits}) {y} = Mul({y}g, {x})", x=x, kind=kind, logits=logits)


@pytest.mark.parametrize("seed", range(24))
def test_gating_keeps_the_function_of_a_random_network(seed):
    model = RandomNetwork(seed).model
    result, data = quantize(model, target=NPU), samples(model, 4, seed=1)
    assert graphs.sqnr(outputs(result.reference, data), outputs(model, data)) > 90
    assert fidelity(model, result) > 22


def test_most_random_networks_are_gated():
    assert sum(bool(gates(quantize(RandomNetwork(seed).model, target=NPU))) for seed in range(6)) > 3


@pytest.mark.parametrize("seed", range(4))
def test_a_random_network_runs_alike_in_litert(seed, tmp_path):
    pytest.importorskip("ai_edge_litert")
    model = RandomNetwork(seed).model
    result, data = quantize(model, target="ethos-u55"), samples(model, 1, seed=1)
    result.save(tmp_path / "m.tflite")
    (found,) = bittrue.Runner(tmp_path / "m.tflite").run({"x": data}).values()
    assert graphs.sqnr(found, outputs(model, data)) > 22
