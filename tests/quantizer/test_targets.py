import graphs
import numpy as np
import onnx
import pytest
from quantized import fidelity, grids, network, quantize, runner, samples

from bittrue import BittrueError
from bittrue.targets.profile import SHIPPED, Accelerator, Profile, Rules


def scales(model):
    return [
        node.inputs[1].const_value.numpy() for node in model.graph if node.op_type.endswith("uantizeLinear")
    ]


@pytest.mark.parametrize("effort", ["fast", "default"])
def test_powers_of_two_hold_one_and_stay_exact(effort):
    model = network()
    data = samples(model)
    data[:, 0, 0, 0] = 1
    result = quantize(model, data, target="kneron", effort=effort)
    onnx.checker.check_model(graphs.as_proto(result.model), full_check=True)
    assert all(scale.size == 1 and np.frexp(scale)[0] == 0.5 for scale in scales(result.model))
    found = grids(result.model)
    assert all(zero_point == 0 and zero_point.dtype == np.int8 for _, zero_point in found.values())
    assert {"c", "y"} <= set(found) and "a" not in found
    assert found["x"][0] == 2**-6  # at 2^-7, 1.0 would be 128

    ones = {"x": np.ones_like(data[:1])}
    for feeds in (ones, {"x": data[:1]}):
        native, simulated = (
            runner(result.model, engine=e, all_tensors=True).run(feeds) for e in ("native", "simulator")
        )
        assert {n: x.tobytes() for n, x in native.items()} == {n: x.tobytes() for n, x in simulated.items()}
    assert fidelity(model, result) > 20
    assert "not a result from that vendor's silicon" in result.summary()["caveat"]


def test_symmetric_with_a_scale_for_each_channel():
    result = quantize(network(), target="cvitek")
    assert all(zero_point == 0 for _, zero_point in grids(result.model).values())
    assert max(scale.size for scale in scales(result.model)) == 16
    assert 25 < fidelity(network(), result) < fidelity(network(), quantize(network()))
    with pytest.raises(BittrueError, match="has no int16"):
        quantize(network(), target="cvitek", precision="int16")


@pytest.mark.parametrize("path", sorted(SHIPPED.glob("*.toml")), ids=lambda path: path.stem)
def test_each_shipped_figure_says_where_it_is_from(path):
    profile = Profile.load(path.stem)
    assert profile.basis and all(basis.note != "no source is given" for basis in profile.basis.values())
    assert (profile.caveat is None) == (path.stem == "host")


def test_a_profile_as_people_type_it(tmp_path):
    path = tmp_path / "chip.toml"
    text = '[Quantization]\nSymmetric = true\n[accelerator]\nclock_mhz = { value = 500, fitted = "a demo" }'
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    profile = Profile.load(path)
    assert (profile.name, profile.rules, profile.accelerator) == (
        "chip",
        Rules(symmetric=True),
        Accelerator(clock_mhz=500),
    )
    assert [basis.kind for basis in profile.basis.values()] == ["assumed", "fitted"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[quantization]\nsymetric = true", "Use symmetric"),
        ('[quantization]\nsymmetric = "yes"', "true or false"),
        ('[quantization]\nprecisions = ["int4"]', "some of int8, int16"),
        ("[accelerator]\nclock_mhz = -1", "positive number"),
        ("[accelerator]\nclock_mhz = nan", "positive number"),
        ('[accelerator]\nclock_mhz = { source = "a page" }', "needs a value"),
        ("quantization = 1", "is a table"),
        ('name = "chip"', "no figures"),
        ("[accelerator", "not valid TOML"),
        ("", "empty"),
    ],
)
def test_a_bad_profile_is_named(tmp_path, text, message):
    (tmp_path / "chip.toml").write_text(text)
    with pytest.raises(BittrueError, match=f"chip.toml: .*{message}"):
        Profile.load(tmp_path / "chip.toml")
