"""The recipe that a model states: Ultralytics' metadata, and a hub folder's files."""

import json

import graphs
import numpy as np
import onnx
import pytest
import scenes
import sentences
from PIL import Image
from tiny import cli, cli_json

import bittrue
from bittrue import BittrueError, Recipe

IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}


@pytest.fixture
def s(tmp_path):
    return scenes.make(tmp_path)


def hub(folder, config, model=None, shape="N,C,H,W"):
    """Its model gives back its input."""
    (folder / "onnx").mkdir(parents=True)
    onnx.save(
        graphs.parse(f"(float[{shape}] x) => (float[{shape}] y) {{ y = Neg(x) }}"), folder / "onnx/model.onnx"
    )
    (folder / "preprocessor_config.json").write_text(json.dumps(config))
    (folder / "config.json").write_text(json.dumps(model or {}))
    return folder


def test_every_command_follows_an_ultralytics_export(s):
    model, out = scenes.ultralytics(s.folder / "m.onnx", "detect"), s.folder / "out"
    assert cli_json("eval", model, s.yaml)["map"] == 1
    assert "Preprocessing: Ultralytics' metadata" in cli("predict", model, s.images, "-o", out).stdout
    assert "Recipe, from Ultralytics' metadata: letterbox = true" in cli("inspect", model).stdout
    expected = bittrue.preprocess(s.images / "1.png", (1, 3, 48, 48), "yolov8")
    assert np.array_equal(bittrue.preprocess(s.images / "1.png", model), expected)
    built = bittrue.compile(model, s.images, camera="rgb", effort="fast", output=out / "m.btm")
    assert built.summary()["quantize"][0]["recipe_origin"] == "Ultralytics' metadata"
    assert bittrue.evaluate(out / "m.btm", s.yaml, baseline=model).value == 1


def test_the_users_recipe_comes_first_and_the_model_fills_in_the_rest(s):
    model = scenes.ultralytics(s.folder / "m.onnx", "pose")

    def settled(source, given):
        return bittrue.evaluate(
            source, s.json, preprocess=given, diagnose=False, limit=2
        ).dataset.feeder.recipe

    stated = settled(model, None)
    steps, task = Recipe.from_toml("std = 200"), Recipe.from_toml('[task]\nkind = "pose"\niou = 0.3')
    assert (settled(model, steps).std, settled(model, steps).task) == ((200,), stated.task)
    assert (settled(model, task).std, settled(model, task).task.iou) == ((255,), 0.3)
    assert settled(model, Recipe.from_toml('std = 1\n[task]\nkind = "pose"')).std == (1,)
    assert settled(model, "yolo11") == stated
    for given in steps, task:
        artifact = bittrue.compile(model, preprocess=given)
        assert settled(artifact, None) == settled(model, given)
        assert bittrue.evaluate(artifact, s.json, baseline=model, diagnose=False).agreement > 0.9999
        assert (artifact.inspection.models[0].recipe_origin is None) == (given is steps)


@pytest.mark.parametrize(
    ("stated", "message"),
    [
        ({"task": "obb"}, "task = obb"),
        ({"task": "depth"}, "task = 'depth'"),
        ({"channels": 10}, "channels = 10"),
        ({"task": "pose", "kpt_shape": "[17]"}, "kpt_shape"),
        ({"task": "segment"}, "does not fit the model's outputs"),
    ],
)
def test_what_cannot_be_followed_stops_only_the_work_that_needs_it(s, stated, message):
    proto = onnx.load(model := scenes.ultralytics(s.folder / "m.onnx", "detect"))
    own = {entry.key: entry.value for entry in proto.metadata_props}
    onnx.helper.set_model_props(proto, own | {key: str(value) for key, value in stated.items()})
    onnx.save(proto, model)
    for source in model, bittrue.compile(model):
        with pytest.raises(BittrueError, match=f"Ultralytics' metadata.*{message}"):
            bittrue.predict(source, s.images)
    assert bittrue.quantize(model, np.random.default_rng(0).random((4, 3, 48, 48)), effort="fast").layers


@pytest.mark.parametrize(
    ("config", "model", "size", "filter", "box", "mean", "std"),
    [
        ({"size": 32}, {"model_type": "vit"}, (32, 32), "BILINEAR", (0, 0, 32, 32), 0.5, 0.5),
        (
            {"feature_extractor_type": "ConvNextFeatureExtractor", "size": 28, "crop_pct": 0.9, **IMAGENET},
            *({}, (46, 31), "BICUBIC", (9, 1, 37, 29), *IMAGENET.values()),
        ),
        (
            {"image_processor_type": "BitImageProcessorFast", "size": {"shortest_edge": 30}, "crop_size": 26},
            *({}, (45, 30), "BICUBIC", (9, 2, 35, 28)),
            *([0.48145466, 0.4578275, 0.40821073], [0.26862954, 0.26130258, 0.27577711]),
        ),
        (
            {"size": {"height": 20, "width": 30}, "resample": 1},
            *(
                {"model_type": "rt_detr", "architectures": ["RTDetrModel"]},
                (30, 20),
                "LANCZOS",
                (0, 0, 30, 20),
                0,
                1,
            ),
        ),
    ],
)
def test_a_hub_folder_gives_the_input_that_transformers_does(s, config, model, size, filter, box, mean, std):
    folder, image = hub(s.folder / "hub", config, model), s.images / "1.png"
    pixels = np.asarray(Image.open(image).resize(size, Image.Resampling[filter]).crop(box))
    expected = ((pixels / 255 - mean) / std).transpose(2, 0, 1)[None]
    for source in folder, folder / "onnx/model.onnx", bittrue.compile(folder):
        assert np.allclose(-bittrue.run(source, image).tensors["y"], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("config", "key"),
    [
        ({"image_processor_type": "DonutImageProcessor"}, "image_processor_type"),
        ({"do_thumbnail": True}, "do_thumbnail"),
        ({"size": {"shortest_edge": 800, "longest_edge": 1333}}, "size"),
        ({"size": {"shortest_edge": 8}}, "size"),
        ({"size": "large"}, "size"),
        ({"do_resize": False}, "do_resize"),
        ({"resample": 9}, "resample"),
        ({"image_std": [1, 0, 1]}, "image_std"),
    ],
)
def test_a_key_that_no_recipe_follows_is_named(s, config, key):
    folder = hub(s.folder / "hub", config, {"model_type": "vit"}, "1,3,8,8")
    for source in folder, bittrue.compile(folder):
        with pytest.raises(BittrueError, match=f"preprocessor_config.json: {key} = .*--preprocess"):
            bittrue.run(source, s.images)
        assert bittrue.run(source, s.images / "1.png", preprocess="unit").tensors["y"].min() >= -1
    with pytest.raises(BittrueError, match=key):
        bittrue.compile(folder, camera="rgb")


def test_a_folder_of_several_models_asks_for_one(s):
    with pytest.raises(BittrueError, match=r"several models: .*detector\.onnx"):
        bittrue.inspect(s.folder)


def test_a_tokenizer_beside_the_model_serves_if_it_fits(tmp_path):
    sentences.as_on_a_hub(folder := tmp_path / "hub")
    texts, dims = sentences.sentences(3, 0), {"sequence_length": 16}
    given = bittrue.compile(folder / "onnx/model.onnx", preprocess=folder / "tokenizer.json", dims=dims)
    expected = bittrue.embed_texts(texts, given)
    assert np.array_equal(bittrue.embed_texts(texts, bittrue.compile(folder, dims=dims)), expected)
    assert bittrue.predict(folder, texts, dims=dims).recipe_origin == "tokenizer.json"

    content = json.loads((folder / "tokenizer.json").read_text())
    (own := tmp_path / "own.json").write_text(json.dumps(content))
    content["model"]["vocab"]["stranger"] = 5000
    (folder / "tokenizer.json").write_text(json.dumps(content))
    for source in folder, bittrue.compile(folder, dims=dims):
        with pytest.raises(BittrueError, match=r"tokenizer\.json has 5,001 tokens"):
            bittrue.predict(source, texts, dims=dims)
    assert np.array_equal(
        bittrue.embed_texts(texts, bittrue.compile(folder, preprocess=own, dims=dims)), expected
    )
