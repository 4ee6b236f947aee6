"""`run`, `verify` and `bench`, on a quantized artifact."""

import numpy as np
import pytest
import tiny
from tiny import cli, cli_json

import bittrue
from bittrue.engines.native import NativeEngine

DATA = tiny.EXAMPLE / "test.npz"
TWO = ("--input", DATA, "--limit", 2)


@pytest.fixture(scope="module")
def artifact(tmp_path_factory):
    model = bittrue.compile(tiny.EXAMPLE / "model.onnx", DATA, limit=8, effort="fast")
    return model.save(tmp_path_factory.mktemp("artifact") / "model.btm")


@pytest.mark.parametrize("batch", [1, 4])
def test_run_joins_samples_along_the_first_axis(tmp_path, batch):
    t = tiny.make(tmp_path)
    cli("run", t.model, "--input", t.npz, "-o", tmp_path / "out.npz", "--batch", batch, "--workers", 2)
    with np.load(tmp_path / "out.npz") as saved:
        assert saved.files == ["scores"]
        np.testing.assert_allclose(saved["scores"], t.scores, atol=1e-4)


def test_a_raw_dump_carries_its_scales(artifact, tmp_path):
    cli("run", artifact, *TWO, "--all-tensors", "-o", tmp_path / "real.npz")
    cli("run", artifact, *TWO, "--all-tensors", "--raw", "--engine", "simulator", "-o", tmp_path / "raw.npz")
    with np.load(tmp_path / "raw.npz") as raw:
        assert any(array.dtype == np.uint8 for array in raw.values())
    assert cli_json("compare", tmp_path / "raw.npz", tmp_path / "real.npz", "--exact")["passed"] > 10


def test_one_wrong_bit_in_the_last_sample_is_found(artifact, monkeypatch):
    assert cli_json("verify", artifact, *TWO, "--threads", 2)["simulator"]["passed"] > 10
    honest, calls = NativeEngine.run, []

    def faulty(self, *args, **kwargs):
        results = honest(self, *args, **kwargs)
        calls.append(name := list(results)[4])
        results[name].reshape(-1).view(np.uint8)[0] ^= len(calls) == 2
        return results

    monkeypatch.setattr(NativeEngine, "run", faulty)
    summary = cli_json("verify", artifact, *TWO, status=1)["simulator"]
    assert (summary["first_divergence"], summary["failed"]) == (calls[0], 1)
    assert summary["tensors"][4]["differing"] == 1


@pytest.mark.parametrize("raw", [False, True])
def test_a_reference_must_match_exactly(artifact, tmp_path, raw):
    tensors = bittrue.run(artifact, DATA, limit=2, all_tensors=True, raw=raw).tensors
    signed = {name: (x ^ 128).view(np.int8) if x.dtype == np.uint8 else x for name, x in tensors.items()}
    assert bittrue.verify(artifact, DATA, limit=2, reference=signed).ok
    name = list(tensors)[3]
    tensors[name].flat[-1] += 1
    np.savez(tmp_path / "ref.npz", **tensors)
    summary = cli_json("verify", artifact, *TWO, "--reference", tmp_path / "ref.npz", status=1)
    assert (summary["simulator"]["ok"], summary["reference"]["first_divergence"]) == (True, name)


def test_a_float_reference_needs_a_tolerance_and_shows_what_was_fused(artifact, tmp_path):
    cli("run", tiny.EXAMPLE / "model.onnx", *TWO, "--all-tensors", "-o", tmp_path / "float.npz")
    command = ("verify", artifact, *TWO, "--reference", tmp_path / "float.npz")
    assert cli_json(*command, "--allow-absent", status=1)["reference"]["failed"] > 0
    loose = cli_json(*command, "--no-exact", status=1)["reference"]
    assert loose["absent"] > 0
    assert {tensor["name"]: tensor["status"] for tensor in loose["tensors"]}["scores"] == "PASS"


def test_the_simulator_is_not_checked_against_itself(artifact):
    assert "nothing to check" in cli("verify", artifact, *TWO, "--engine", "simulator", status=2).stderr


def test_bench_accounts_for_every_layer(artifact):
    summary = cli_json("bench", artifact, "--repeat", 5, "--workers", 2, "--profile")
    assert 0 < summary["median_ms"] <= summary["p90_ms"] <= summary["p99_ms"]
    [model] = bittrue.inspect(artifact).models
    assert sum(layer["macs"] for layer in summary["layers"]) == model.macs
    assert sum(layer["share_of_time"] for layer in summary["layers"]) == pytest.approx(1)
    assert summary["arena_bytes"] > model.arena_bytes  # a runner also has tables and scratch memory
    assert "GMAC/s" in cli("bench", artifact, "--repeat", 1, "--profile").stdout


def test_notes_on_a_reference_name_only_what_verify_can_do(tmp_path):
    t = tiny.make(tmp_path, count=1)
    (tmp_path / "short.bin").write_bytes(bytes(10))
    np.savez(tmp_path / "whole.npz", scores=np.ones((1, 10), np.int8))
    for name in "short.bin", "whole.npz":
        (check,) = bittrue.verify(t.model, t.npz, reference=tmp_path / name).reference.tensors
        assert "save the reference as" in check.note and "--" not in check.note
