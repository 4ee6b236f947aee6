"""Sensitivity and accuracy budgets."""

import graphs
import numpy as np
import pytest
from quantized import fidelity, network, outputs, quantize, samples

from bittrue import BittrueError


def fragile():
    """Four dense layers. The third reads a tensor with one huge channel that equalization can't reach."""
    random = np.random.default_rng(0)
    w = {name: np.float32(random.standard_normal((16, 16)) / 4) for name in ("w1", "w2", "w3", "w4")}
    w["w2"][0] *= 100
    w["w3"][:, 0] = 0
    return graphs.parse(
        """(float[1,16] x) => (float[1,16] y) {
        a = Gemm<transB=1>(x, w1) b = Gemm<transB=1>(a, w2) e = Elu(b)
        c = Gemm<transB=1>(e, w3) y = Gemm<transB=1>(c, w4) }""",
        **w,
    )


def promoted(result):
    return [layer.name for layer in result.layers if layer.precision != "int8"]


def test_sensitivity_finds_the_layer_and_shows_the_error_building_up():
    rows = quantize(fragile(), sensitivity=True).sensitivity
    assert rows[0].layer == "make_c" and rows[0].share > 0.9
    accumulated = {row.layer: row.accumulated_db for row in rows}
    assert accumulated["make_a"] > 40 > 25 > accumulated["make_y"]
    assert rows[0].alone_db == pytest.approx(accumulated["make_y"], abs=1.5)


def test_an_sqnr_floor_promotes_only_that_layer():
    model = fragile()
    result = quantize(model, min_sqnr=30)
    assert promoted(result) == ["make_c"]
    assert result.ok and result.budget.sqnr_db >= 30
    assert fidelity(model, result) > 30


@pytest.mark.parametrize("labelled", [False, True])
def test_a_top1_budget_holds_on_new_samples(labelled):
    model = fragile()
    data, new = samples(model, 300), samples(model, 500, seed=1)
    labels = outputs(model, data).argmax(axis=1) - 1 if labelled else None
    result = quantize(model, data, max_drop=3 if labelled else 1, labels=labels, label_offset=1)
    assert result.ok and result.budget.labelled == labelled and result.budget.samples == 90
    assert "make_c" in promoted(result) and len(promoted(result)) < 4

    def flips(result):
        return np.mean(outputs(result.model, new).argmax(axis=1) != outputs(model, new).argmax(axis=1))

    assert flips(result) < 0.04 < 0.08 < flips(quantize(model, data, plain=True))


def test_a_budget_that_holds_already_promotes_nothing():
    result = quantize(network(), min_sqnr=20)
    assert result.ok and promoted(result) == []


@pytest.mark.parametrize(
    "options",
    [
        {"min_sqnr": 150},
        {"min_sqnr": 30, "layer_precision": {"make_c": "int8"}},
        {"max_drop": 0.1, "target": "kneron"},
    ],
    ids=["too high", "pinned", "int8 only"],
)
def test_a_budget_out_of_reach_fails_with_a_result(options):
    result = quantize(fragile(), **options)
    assert not result.ok and not result.budget.met
    assert "budget can't be met" in result.warnings[-1]
    assert any(layer.precision != "fp32" for layer in result.layers)


def test_labels_that_are_off_by_one_are_named():
    model = fragile()
    data = samples(model)
    with pytest.raises(BittrueError, match="--label-offset -1"):
        quantize(model, data, max_drop=1, labels=outputs(model, data).argmax(axis=1) + 1)


def test_max_drop_points_other_models_to_min_sqnr():
    model = graphs.parse("(float[1,2,6,6] x) => (float[1,2,6,6] y) { y = Conv(x, w) }", w=(2, 2, 1, 1))
    with pytest.raises(BittrueError, match="--min-sqnr"):
        quantize(model, max_drop=1)
