import json
from xml.etree import ElementTree

import ml_dtypes
import numpy as np
import pytest
from tiny import cli, cli_json

from bittrue import Tolerance, compare

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((1, 4, 6, 8)).astype(np.float32)
NOISE = RANDOM.standard_normal(X.shape).astype(np.float32)
Q = np.int8(np.rint(X / 0.04))


def with_value(value):
    x = X.copy()
    x.flat[5] = value
    return x


def test_the_metrics_by_hand():
    [check] = compare(np.float32([4, 3]), np.float32([3, 4])).tensors
    figures = (check.cosine, check.euclidean, check.sqnr_db, check.max_error, check.differing)
    assert figures == pytest.approx((24 / 25, 1 - 1 / 3.5, 10 * np.log10(25 / 2), 1, 2))


@pytest.mark.parametrize(
    ("actual", "expected", "note"),
    [
        (with_value(np.nan), X, "1 NaN"),
        (with_value(np.nan), with_value(np.nan), "1 NaN"),
        (with_value(np.inf), X, "infinite"),
        (X + 0.01, X, "offset by +0.01"),
        (X + 0.05 + 0.01 * NOISE, X, "offset by"),
        (X + 1000.5, X + 1000, "offset by +0.5"),
        (X * (127 / 128), X, "wrong scale: 0.9922"),
        (np.float32([0.1, 0.2, 9]) * 1.05, np.float32([0.1, 0.2, 9]), "wrong scale: 1.05"),
        (X * 0, X, "wrong scale: 0"),
        (X, X * 0, ""),
        (-X, X, "wrong scale: -1"),
        (X + 0.3 * NOISE, X, ""),
        (X.transpose(0, 2, 3, 1), X, "transposed layout: it has the expected axes in the order (0, 2, 3, 1)"),
        (X.transpose(0, 2, 3, 1).reshape(X.shape) + 0.05 * NOISE, X, "channels last for channels first"),
        (X.swapaxes(2, 3).ravel(), X, "(0, 1, 3, 2)"),
        (X[:, :3], X, "shape"),
        (Q, X, "no scale"),
        (np.array(["a"]), np.array(["a"]), "not real numbers"),
    ],
)
@pytest.mark.parametrize("exact", [False, True])
def test_what_never_passes(actual, expected, note, exact):
    result = compare({"t": actual}, {"t": expected}, exact=exact)
    assert not result.ok
    assert note in result.tensors[0].note


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        (X.reshape(4, 1, 6, 8, 1), X),
        (X.ravel(), X),
        (X.astype(">f8"), X),
        (np.zeros(9), np.zeros(9)),
        (with_value(-np.inf), with_value(-np.inf)),
        (np.uint16([0x3E8A, 0xC000]), np.float32([0.26953125, -2])),
        (X.astype(ml_dtypes.bfloat16).view(np.uint16), X.astype(ml_dtypes.bfloat16)),
    ],
)
def test_what_is_identical(actual, expected):
    assert compare(actual, expected, exact=True).ok


def test_rounding_noise_passes_only_within_tolerance():
    assert compare(Q, X, scale=0.04).ok
    assert not compare(Q, X, scale=0.04, exact=True).ok
    assert not compare(Q, X, scale=0.04, tolerance=Tolerance(max_error=0.01)).ok
    assert not compare(Q, X, scale=0.041).ok
    assert compare(np.float32([0.96, 0.01, 0.03]), np.float32([0.99, 0.004, 0.006])).ok
    assert not compare(with_value(np.nextafter(X.flat[5], 9)), X, exact=True).ok
    assert not compare(np.int64([2**60]), np.int64([2**60 + 1]), exact=True).ok


def test_order_absence_and_junit(tmp_path):
    actual, expected, xml = tmp_path / "a.npz", tmp_path / "e.npz", tmp_path / "junit.xml"
    np.savez(actual, z=X, m=NOISE, a=NOISE, extra=X)
    np.savez(expected, a=X, fused=X, m=X, z=X)
    summary = cli_json("compare", actual, expected, "--junit", xml, status=1)
    statuses = [(tensor["name"], tensor["status"]) for tensor in summary["tensors"]]
    assert statuses == [("z", "PASS"), ("m", "FAIL"), ("a", "FAIL"), ("fused", "ABSENT")]
    assert (summary["first_divergence"], summary["unchecked"]) == ("m", ["extra"])
    suite = ElementTree.parse(xml).find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("4", "3")

    np.savez(expected, z=X, fused=X)
    assert "1 absent" in cli("compare", actual, expected, status=1).stdout
    cli("compare", actual, expected, "--allow-absent")
    np.savez(expected, other=X)
    result = cli("compare", actual, expected, "--allow-absent", "--junit", xml, status=1)
    assert "no tensor in common" in result.stdout
    assert ElementTree.parse(xml).find("testsuite").get("failures") == "1"


def test_raw_dumps_take_shapes_from_the_other_side_and_scales_from_a_file(tmp_path):
    (dumps := tmp_path / "dumps").mkdir()
    np.savez(tmp_path / "e.npz", **{"/conv/out:0": X, "b": X})
    Q.tofile(dumps / "conv_out_0.bin")
    (Q + np.int8(3)).tofile(dumps / "b.bin")
    (tmp_path / "scales.json").write_text(json.dumps({"/conv/out:0": 0.04, "b": [0.04, 3]}))
    command = ("compare", dumps, tmp_path / "e.npz", "--scales", tmp_path / "scales.json")
    assert "check --dtype" in cli(*command, status=1).stdout
    assert [tensor["name"] for tensor in cli_json(*command, "--dtype", "int8")["tensors"]] == [
        "/conv/out:0",
        "b",
    ]
    X.tofile(tmp_path / "x.bin")
    NOISE.tofile(tmp_path / "y.bin")
    cli("compare", tmp_path / "x.bin", tmp_path / "x.bin", "--exact")
    cli("compare", tmp_path / "x.bin", tmp_path / "y.bin", status=1)
