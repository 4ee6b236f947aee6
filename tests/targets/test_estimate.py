"""Counts and accelerator times against values worked by hand. benchmarks/estimate.py has host times."""

import numpy as np
import pytest
from onnx import helper
from tiny import EXAMPLE, cli, cli_json, save_model

import bittrue
from bittrue import BittrueError
from bittrue.engines.native import isas
from bittrue.targets import host, work

CHIP = """
[accelerator]
macs_per_cycle = 100
clock_mhz = 10
bandwidth_gb_per_s = 0.01
operators = ["conv", "Copy"]
"""


@pytest.fixture
def model(tmp_path):
    nodes = [
        helper.make_node("Conv", ["x", "wide"], ["a"], "first", pads=[2, 2, 2, 2]),
        helper.make_node("Conv", ["a", "thin"], ["b"], "second"),
        helper.make_node("LRN", ["b"], ["y"], "norm", size=3),
    ]
    random = np.random.default_rng(0)
    weights = {"wide": random.normal(size=(32, 16, 5, 5)), "thin": random.normal(size=(8, 32, 1, 1))}
    return save_model(
        tmp_path / "m.onnx", nodes, {"x": ["N", 16, 20, 20]}, {"y": ["N", 8, 20, 20]}, **weights
    )


@pytest.fixture
def chip(tmp_path):
    def write(text=CHIP):
        (tmp_path / "chip.toml").write_text(text)
        return tmp_path / "chip.toml"

    return write


def test_an_accelerator_by_hand(model, chip):
    result = bittrue.estimate(model, target=chip())
    layers = {layer.name: layer for layer in result.layers}
    first, second = layers["first"], layers["second"]
    assert (first.macs, second.macs, result.macs) == (5_120_000, 102_400, 5_222_400)
    assert 12_800 < first.weight_bytes <= 12_800 + 32 * 9  # with a bias, a multiplier and a zero point
    assert first.traffic_bytes == first.weight_bytes + 400 * (16 + 32)
    assert (first.latency_ms, first.bound) == (pytest.approx(5.12), "compute")
    assert (second.latency_ms, second.bound) == (pytest.approx(second.traffic_bytes / 1e4), "memory")
    assert result.cpu_layers == ["norm"] and layers["norm"].reason == "the target has no LRN"
    assert result.latency_ms == pytest.approx(sum(layer.latency_ms or 0 for layer in result.layers))
    assert result.cycles == round(result.latency_ms * 1e4) and result.fits is None
    batched = bittrue.estimate(model, target=chip(), batch=4)
    assert batched.frames_per_second == pytest.approx(4000 / batched.latency_ms)


def test_a_model_that_does_not_fit_fails(model, chip):
    peak = cli_json("estimate", model, "--target", chip(CHIP + "memory_mb = 1"))["peak_memory_bytes"]
    assert peak > 12_800 + 400 * (16 + 32) + 400 * 24 * 4  # weights, the first layer's tensors, and the ports
    text = cli("estimate", model, "--target", chip(CHIP + f"memory_mb = {(peak - 1) / 1e6}"), status=1).stdout
    assert "does not fit" in text and "not a result from that vendor's silicon" in text and "assumed" in text


def test_a_precision_that_the_chip_lacks_goes_to_the_cpu(model):
    result = bittrue.estimate(model, target="kneron", layer_precision={"second": "fp32"})
    assert result.cpu_layers == ["second", "norm"]
    assert bittrue.estimate(model, target="cvitek", precision="bf16").cpu_layers == []


def test_a_float_model_has_the_layers_of_its_artifact(tmp_path):
    path = EXAMPLE / "model.onnx"
    artifact = bittrue.compile(path, EXAMPLE / "calib", preprocess=EXAMPLE / "recipe.toml", effort="fast")
    previewed, compiled = cli_json("estimate", path), cli_json("estimate", artifact.save(tmp_path / "m.btm"))
    sizes = [[(x["macs"], x["traffic_bytes"]) for x in each["layers"]] for each in (previewed, compiled)]
    assert sizes[0] == sizes[1] and previewed["macs"] == 852_656
    assert previewed["latency_ms"] > 0 and previewed["fits"] and previewed["caveat"] is None
    assert bittrue.estimate(path, precision="fp32").weight_bytes > 3 * previewed["weight_bytes"]


@pytest.mark.parametrize("isa", isas())
def test_the_probes_price_every_kind_of_work(isa, artifacts):
    priced = {kind for layer in host.Probes(isa).work for kind in layer}
    programs = [
        program for path in artifacts.glob("*.btm") for program in bittrue.Artifact.load(path).programs
    ]
    assert programs
    for program in programs:
        for op, kernel in zip(program.ops, host.kernels(program, isa)[0], strict=True):
            assert work.count(op, kernel).keys() <= priced


def test_the_fit_recovers_known_prices():
    timed, random = host.Probes(), np.random.default_rng(0)
    kinds = sorted({kind for layer in timed.work for kind in layer})
    truth = {kind: random.uniform(1e-6, 1e-4) / max(x.get(kind, 0) for x in timed.work) for kind in kinds}
    fitted = timed.fit([[sum(truth[kind] * n for kind, n in layer.items()) for layer in timed.work]])
    assert fitted == pytest.approx(truth, rel=1e-3)


def test_prices_are_kept_for_each_kernel_set(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(host, "FIT_SECONDS", 0)
    first = host.prices()
    (kept,) = tmp_path.glob("bittrue/*")
    assert host.prices() == first != host.prices(refit=True)
    kept.write_text("{")
    assert host.prices()[0].keys() == first[0].keys()
    assert len({host._identity(isa) for isa in isas()}) == len(isas())
    monkeypatch.setenv("XDG_CACHE_HOME", str(kept))
    assert "cannot write" in host.prices()[1][0]


@pytest.mark.parametrize(
    ("profile", "options", "message"),
    [
        ("[quantization]\nsymmetric = true", {}, "lacks cost figures"),
        (CHIP.replace("conv", "Convs"), {}, "'convs'.*Use Conv:"),
        (CHIP, {"isa": "portable"}, "for the target host"),
        (CHIP, {"model": "other"}, "no model 'other'"),
    ],
)
def test_bad_requests_are_named(model, chip, profile, options, message):
    with pytest.raises(BittrueError, match=message):
        bittrue.estimate(model, target=chip(profile), **options)
