"""A small colour classifier with labelled images, and the command line in this process."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
from click.testing import CliRunner
from onnx import helper, numpy_helper
from PIL import Image

from bittrue.cli import app

EXAMPLE = Path(__file__).parent.parent / "examples" / "fashion_mnist"
SIDE, CLASSES = 8, 10
RECIPE = "resize = [8, 8]\nmean = [120, 110, 100]\nstd = [60, 50, 40]\n"


def save_model(path, nodes, inputs, outputs, **constants):
    """`inputs` and `outputs` map names to shapes."""
    ports = [[helper.make_tensor_value_info(n, 1, s) for n, s in side.items()] for side in (inputs, outputs)]
    weights = [numpy_helper.from_array(np.float32(value), name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "tiny", *ports, weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10), path)
    return path


def classifier(path, weights, output="scores"):
    nodes = [helper.make_node("Flatten", ["x"], ["flat"]), helper.make_node("Gemm", ["flat", "w"], [output])]
    return save_model(path, nodes, {"x": ["N", 3, SIDE, SIDE]}, {output: ["N", weights.shape[1]]}, w=weights)


def make(folder, count=30, noise=170):
    """Noisy copies of ten patterns, and a model that matches them. `scores` are worked out in NumPy."""
    random = np.random.default_rng(0)
    patterns = random.uniform(60, 190, (CLASSES, SIDE, SIDE, 3))
    labels = np.arange(count) % CLASSES
    pixels = (
        (patterns[labels] + random.normal(0, noise, (count, SIDE, SIDE, 3))).clip(0, 255).astype(np.uint8)
    )
    x = ((np.float32(pixels) - np.float32([120, 110, 100])) / np.float32([60, 50, 40])).transpose(0, 3, 1, 2)
    weights = (patterns - 125).transpose(0, 3, 1, 2).reshape(CLASSES, -1).T / 500
    (folder / "images").mkdir(parents=True)
    for index, image in enumerate(pixels):
        Image.fromarray(image).save(folder / "images" / f"{index}.png")
    (folder / "list.txt").write_text("".join(f"images/{i}.png {label}\n" for i, label in enumerate(labels)))
    (folder / "labels.txt").write_text("".join(f"{label}\n" for label in labels))
    (folder / "recipe.toml").write_text(RECIPE)
    np.savez(folder / "data.npz", x=np.ascontiguousarray(x), labels=labels)
    scores = x.reshape(count, -1) @ weights
    return SimpleNamespace(
        folder=folder,
        model=classifier(folder / "model.onnx", weights),
        list=folder / "list.txt",
        npz=folder / "data.npz",
        recipe=folder / "recipe.toml",
        pixels=pixels,
        x=np.ascontiguousarray(x),
        labels=labels,
        weights=weights,
        scores=scores,
        top1=float((scores.argmax(1) == labels).mean()),
    )


def cli(*arguments, status=0):
    """Run a command, and check its exit status. A traceback fails the test."""
    result = CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def cli_json(*arguments, status=0):
    return json.loads(cli(*arguments, "--json", status=status).stdout)
