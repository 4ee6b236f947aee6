"""What `Runner` promises, on the native engine and the simulator alike."""

import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import bittrue
from bittrue import Runner
from bittrue.core.errors import BittrueError
from bittrue.program import Artifact

EXAMPLE = Path(__file__).parents[2] / "examples" / "fashion_mnist"
engines = pytest.mark.parametrize("engine", ["native", "simulator"])


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    target = tmp_path_factory.mktemp("runner") / "model.btm"
    options = {"preprocess": EXAMPLE / "recipe.toml", "effort": "fast", "limit": 8}
    bittrue.compile(EXAMPLE / "model.onnx", EXAMPLE / "calib", **options).save(target)
    return target


@pytest.fixture(scope="module")
def image():
    return np.load(EXAMPLE / "test.npz")["image"][:1]


@engines
def test_a_quantized_input_gives_the_same_tensors(path, image, engine):
    runner = Runner(path, engine, all_tensors=True, quantized=True)
    (port,) = runner.inputs
    stored = (
        (np.rint(image / np.float32(port.scale)) + port.zero_point).clip(0, 255).astype(port.stored_dtype)
    )
    from_stored, from_float = runner.run({"image": stored}), runner.run({"image": port.dequantize(stored)})
    assert list(from_stored) == [info.name for info in runner.tensors]
    assert all(np.array_equal(from_stored[name], from_float[name]) for name in from_float)
    np.testing.assert_array_equal(from_stored["scores"], runner.run({"image": image})["scores"])


@engines
def test_pixels_are_not_taken_for_quantized_values(path, image, engine):
    with pytest.raises(BittrueError, match=r"is float32, but the array is uint8.*quantized=True"):
        Runner(path, engine).run({"image": np.zeros(image.shape, np.uint8)})


@engines
def test_results_go_into_the_callers_arrays(path, image, engine):
    runner = Runner(path, engine)
    for scores in (np.zeros((1, 10), np.float32), np.zeros((1, 20), np.float32)[:, ::2]):
        assert runner.run({"image": image}, out={"scores": scores})["scores"] is scores
        np.testing.assert_array_equal(scores, runner.run({"image": image})["scores"])


@engines
def test_a_timeout_leaves_the_runner_usable(path, image, engine):
    runner = Runner(path, engine, threads=2)
    expected = runner.run({"image": image}, timeout=600)["scores"]
    with pytest.raises(TimeoutError, match="before layer"):
        runner.run({"image": image}, timeout=1e-9)
    np.testing.assert_array_equal(runner.run({"image": image})["scores"], expected)


@engines
def test_wrong_arrays_are_named(path, image, engine):
    runner = Runner(path, engine)
    for feeds, out, message in [
        ({"photo": image}, None, r"inputs are \['image'\]"),
        (image, None, "Pass a dict"),
        ({"image": image[0]}, None, "'image' has shape"),
        ({"image": image.astype(np.float64)}, None, "is float32, but the array is float64"),
        ({"image": image}, {"logits": image}, "out has 'logits'"),
        ({"image": image}, {"scores": image.reshape(1, -1)[:, :10]}, "overlaps"),
    ]:
        with pytest.raises(BittrueError, match=message):
            runner.run(feeds, out)
    runner.close()
    with pytest.raises(BittrueError, match="closed"):
        runner.run({"image": image})


def test_clones_outlive_their_original_and_run_side_by_side(path, image):
    with Runner(path) as original:
        expected, clones = original.run({"image": image})["scores"], [original.clone() for _ in range(3)]
    del original
    with ThreadPoolExecutor(6) as pool:
        for result in pool.map(lambda clone: clone.run({"image": image}), clones * 20):
            np.testing.assert_array_equal(result["scores"], expected)


def test_an_artifact_reads_back_to_the_same_bytes(path):
    assert Artifact.load(path).to_bytes() == path.read_bytes()


@engines
def test_damaged_artifacts_are_refused(path, tmp_path, engine):
    content, bad = path.read_bytes(), tmp_path / "bad.btm"
    for changed, message in [
        (b"", "empty"),
        (content[:20], "damaged"),
        (content[:-1], "damaged"),
        (content[:900] + bytes([content[900] ^ 1]) + content[901:], "checksum"),
        (content[:8] + struct.pack("<I", 99) + content[12:], "version 99, which is newer"),
        (b"\x08\x07 an ONNX file", "not a bittrue artifact"),
    ]:
        bad.write_bytes(changed)
        with pytest.raises(BittrueError, match=f"bad.btm.*{message}"):
            Runner(bad, engine)
