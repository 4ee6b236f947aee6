"""What outputs mean comes from the recipe, the metadata or the graph. Values never choose it."""

import graphs
import numpy as np
import onnx
import pytest
import scenes
import tiny
from PIL import Image
from tiny import cli

import bittrue
from bittrue import BittrueError, Recipe

SIDE, CELLS = 64, 8**2 + 4**2 + 2**2
BOX, CENTRED = [8, 16, 40, 32], [24, 24, 32, 16]  # one box, as corners and as centre and size
DETECT = 'kind = "detect"\nhead = '


def recipe(keys):
    return Recipe.from_toml(f"[task]\n{keys}")


def saved(folder, text, metadata=None, **weights):
    model = graphs.parse(text, **weights)
    onnx.helper.set_model_props(model, metadata or {})
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def scripted(folder, metadata=None, side=SIDE, **outputs):
    """A model whose graph proves nothing. For an image of grey n, it gives row n of each of `outputs`."""
    ports = ", ".join(f"float{[1, *np.shape(rows)[1:]]} {name}" for name, rows in outputs.items())
    nodes = " ".join(f"{name}_n = Gather({name}_all, n) {name} = PRelu({name}_n, one)" for name in outputs)
    text = f"""(float[1,3,{side},{side}] x) => ({ports}) <int64[3] axes = {{1, 2, 3}}, float one = {{1}}> {{
        grey = ReduceMax<keepdims=0>(x, axes) row = Min(grey, last) n = Cast<to=7>(row) {nodes} }}"""
    tables = {f"{name}_all": np.float32(rows) for name, rows in outputs.items()}
    return saved(folder, text, metadata, last=np.float32(len(next(iter(tables.values()))) - 1), **tables)


def greys(folder, *values):
    (folder := folder / "-".join(map(str, ["grey", *values]))).mkdir(exist_ok=True)
    for value in values:
        Image.new("RGB", (SIDE, SIDE), (value,) * 3).save(folder / f"{value}.png")
    return folder


def boxes(model, preprocess, *values):
    records = bittrue.predict(model, greys(model.parent, *values or [0]), preprocess=preprocess).records
    return [(r["category_id"], round(r["score"], 3), r["bbox"]) for r in records]


def table(count, *rows):
    return np.pad(np.float32([rows]), [(0, 0), (0, count - len(rows)), (0, 0)])


def found(number, score):
    return [(number, score, [8, 16, 32, 16])]


# ---- Detectors ----


@pytest.mark.parametrize("metadata", [{}, {"end2end": "True"}])
@pytest.mark.parametrize("side", [SIDE, 640])  # at 640, one grid with three anchors has 300 rows too
def test_chosen_boxes_under_a_dense_preset(tmp_path, metadata, side):
    model = scripted(tmp_path, metadata, side, y=table(300, [*np.multiply(BOX, side / SIDE), 0.9, 75]))
    assert boxes(model, "yolo11") == found(75, 0.9)


def test_impossible_boxes_from_a_trial_of_the_diagnosis_do_not_stop_eval(tmp_path):
    """Any other normalization makes the input brighter, and gets the box that is inside out."""
    rows = [table(300, [*box, 0.9, 0])[0] for box in (BOX, [*BOX[2:], *BOX[:2]])]
    images = greys(tmp_path, 200)
    (images / "200.txt").write_text("0 0.9 0.9 0.1 0.1")
    assert bittrue.evaluate(scripted(tmp_path, y=rows), images, labels=images, preprocess="yolo11").value == 0


@pytest.mark.parametrize("metadata", [{}, {"task": "pose"}, {"kpt_shape": "[17, 3]"}])
def test_keypoints_are_not_classes(tmp_path, metadata):
    model = scripted(tmp_path, metadata, y=table(CELLS, [*CENTRED, 0.9, *[20, 20, 0.8] * 17]).swapaxes(1, 2))
    error = cli(
        "predict", model, greys(tmp_path, 0), "--preprocess", "yolo11", "-o", tmp_path / "out", status=2
    ).stderr
    assert "keypoints" in error.lower()


def test_the_graph_shows_columns_that_are_no_scores_though_they_look_so(tmp_path):
    text = """(float[1,3,64,64] x) => (float[1,9,64] y) <int64[3] s = {1,9,64}, int64[3] cuts = {4,2,3}> {
        z = Conv<strides=[8,8]>(x, w) t = Reshape(z, s) box, logits, more = Split<axis=1>(t, cuts)
        scores = Sigmoid(logits) y = Concat<axis=1>(box, scores, more) }"""
    with pytest.raises(BittrueError, match="only some columns after the box are scores"):
        boxes(saved(tmp_path, text, w=(9, 3, 8, 8)), "yolo11")


def test_corners_where_centres_are_expected(tmp_path):
    rows = [*BOX, 0, 0.9], [1, 2, 9, 9, 0, 0], [30, 30, 50, 60, 0, 0]
    model = scripted(tmp_path, y=table(CELLS, *rows).swapaxes(1, 2))
    with pytest.raises(BittrueError, match='order = "xyxy"'):
        boxes(model, "yolov8")
    assert boxes(model, recipe(DETECT + '"yolov8"\norder = "xyxy"')) == found(1, 0.9)


@pytest.mark.parametrize("head", ["boxes", "gfl", "yolov5", "yolov8", "yolox"])
def test_other_heads_refuse_detr_and_name_its_own(tmp_path, head):
    model = scripted(tmp_path, side=640, logits=table(100, [-4] * 91 + [3]), pred_boxes=table(100, [0.5] * 4))
    with pytest.raises(BittrueError, match='Try head = "detr"'):
        boxes(model, recipe(f'{DETECT}"{head}"'))


def test_rows_in_another_order(tmp_path):
    model = scripted(tmp_path, y=table(10, [3, 0.9, *BOX]))
    with pytest.raises(BittrueError, match=r"a score is 40.*columns = "):
        boxes(model, "yolov10")
    listed = recipe(DETECT + '"boxes"\ncolumns = ["class", "score", "box"]')
    artifact = bittrue.compile(model, preprocess=listed).save(tmp_path / "model.btm")
    assert boxes(model, listed) == boxes(artifact, None) == found(3, 0.9)


def test_the_rows_of_yolov7(tmp_path):
    text = "(float[1,3,64,64] x) => (float[5,7] y) { black = ReduceMax<keepdims=0>(x) y = Add(black, rows) }"
    model = saved(tmp_path, text, rows=table(5, [0, *BOX, 3, 0.9])[0])
    listed = recipe(DETECT + '"boxes"\ncolumns = ["batch", "box", "class", "score"]')
    assert boxes(model, "yolov7") == boxes(model, listed) == found(3, 0.9)


def test_the_graph_tells_scores_from_classes(tmp_path):
    text = """(float[1,3,64,64] x) => (float[1,1] a, float[1,1,4] b, float[1,1] c) <int64[1] last = {1}> {
        flat = Flatten(x) z = Gemm(flat, w, bias) p = Sigmoid(z) best = ArgMax<axis=1>(p)
        a = Cast<to=1>(best) c = ReduceMax(p, last) b = Mul(c, box) }"""
    weights = {"w": (3 * SIDE**2, 2), "bias": np.float32([30, 0]), "box": np.float32([[BOX]])}
    assert boxes(saved(tmp_path, text, **weights), "ssd") == found(0, 1)


def test_a_lone_certain_box_of_class_0(tmp_path):
    outputs = {"boxes": [[BOX], [BOX]], "labels": [[0], [2]], "scores": [[1], [0.5]]}
    model = scripted(tmp_path, **outputs)
    assert boxes(model, "ssd") == boxes(model, "ssd", 0, 1)[:1] == found(0, 1)
    with pytest.raises(BittrueError, match="cannot tell what each of the 6 columns holds"):
        boxes(scripted(tmp_path, **dict(zip("abc", outputs.values(), strict=True))), "ssd")


@pytest.mark.parametrize("company", [[7], range(8)])
def test_fractions_in_any_company(tmp_path, company):
    rows = np.concatenate([np.zeros((7, 4, 6)), table(4, [*np.divide(BOX, SIDE), 0.9, 1])])
    model = scripted(tmp_path, y=rows)
    assert boxes(model, recipe(DETECT + '"boxes"\nunits = "fractions"'), *company) == found(1, 0.9)
    with pytest.raises(BittrueError, match='units = "fractions"'):
        boxes(model, "ssd", *company)


def test_one_class_has_the_objectness_alone(tmp_path):
    assert boxes(scripted(tmp_path, y=table(3 * CELLS, [*CENTRED, 0.9, 0.5])), "yolov7") == found(0, 0.9)


def test_predict_gives_every_confident_box(tmp_path):
    rows = [[2 + 4 * (n % 15), 2 + 4 * (n // 15), 3, 3, 0.9] for n in range(150)]
    assert len(boxes(scripted(tmp_path, y=table(200, *rows).swapaxes(1, 2)), "yolov8")) == 150


def test_the_first_row_of_an_empty_selection_is_zeros():
    model = graphs.parse("""(float[1,1,2] x) => (float[4] y)
        <float[1,2,4] all = {0,0,1,1, 2,2,3,3}, int64[1] most = {2}, float[1] half = {0.5}, int64 zero = {0},
         int64 two = {2}> {
        kept = NonMaxSuppression(all, x, most, half, half) rows = Gather<axis=1>(kept, two)
        table = Gather(all, zero) chosen = Gather(table, rows) y = Gather(chosen, zero) }""")
    artifact = bittrue.compile(model)
    for scores, first in ([0.1, 0.9], [2, 2, 3, 3]), ([0.1, 0.2], [0, 0, 0, 0]):
        assert graphs.run_everywhere(artifact, {"x": np.float32([[scores]])})["y"].tolist() == first


# ---- One score, and one map ----


def classes(model, preprocess, *values):
    records = bittrue.predict(model, greys(model.parent, *values), preprocess=preprocess).records
    return [r.get("class", r.get("category_id")) for r in records]


def test_a_logit_of_a_third(tmp_path):
    model = scripted(tmp_path, logits=[[0.3], [-5]])
    assert (classes(model, "pixels", 0), classes(model, "pixels", 0, 1)) == ([1], [1, 0])


@pytest.mark.parametrize(("kind", "shape"), [("classify", (1, 1)), ("segment", (1, 1, SIDE, SIDE))])
def test_the_recipe_says_what_the_graph_does_not(tmp_path, kind, shape):
    model, keys = scripted(tmp_path, y=np.full(shape, 0.3)), f'kind = "{kind}"\n'
    with pytest.raises(BittrueError, match=r"nothing says.*values"):
        classes(model, recipe(keys), 0)
    assert classes(model, recipe(keys + 'values = "logits"'), 0) == [1]
    assert 1 not in classes(model, recipe(keys + 'values = "probabilities"'), 0)


def test_a_map_as_deep_as_it_is_wide(tmp_path):
    scores = np.zeros((1, SIDE, SIDE, SIDE))
    scores[:, 3], scores[..., 5] = 1, 2
    model = scripted(tmp_path, y=scores)
    with pytest.raises(BittrueError, match="class_axis"):
        classes(model, recipe('kind = "segment"'), 0)
    assert classes(model, recipe('kind = "segment"\nclass_axis = "last"'), 0) == [5]


# ---- Names ----


def names(model, data, **options):
    return {record["name"] for record in bittrue.predict(model, data, **options).records}


@pytest.mark.parametrize("task", ["classify", "detect", "segment"])
@pytest.mark.parametrize("origin", ["metadata", "option"])
def test_the_artifact_knows_its_classes(tmp_path, task, origin):
    if task == "classify":
        t = tiny.make(tmp_path, count=20, noise=20)
        model, data, preprocess, count = t.model, tmp_path / "images", t.recipe, 10
    elif task == "detect":  # with as many classes as PASCAL VOC
        s = scenes.make(tmp_path)
        model = scenes.detector(s.detector, [0] * 18 + [1, 2])
        data, preprocess, count = s.images, "yolov8", 20
    else:
        s = scenes.make(tmp_path)
        model, data, preprocess, count = s.segmenter, s.images, s.segment, 4
    own = [f"Größe '{n}'" for n in range(count)]
    expected = {own[int(number)] for number in names(model, data, preprocess=preprocess)}
    (listed := tmp_path / "own.txt").write_text("\n".join(own), "utf-8")
    if origin == "metadata":
        onnx.helper.set_model_props(proto := onnx.load(model), {"names": str(dict(enumerate(own)))})
        onnx.save(proto, model)
        assert names(model, data, preprocess=preprocess) == expected
    options = {"preprocess": preprocess, "classes": listed if origin == "option" else None, "effort": "fast"}
    artifact = bittrue.deploy(model, data, output=tmp_path / "out", **options).files["artifact"]
    assert names(artifact, data) == expected and len(expected) > 1


@pytest.mark.parametrize("count", [9, 11])
def test_a_wrong_number_of_names_is_refused(tmp_path, count):
    t = tiny.make(tmp_path, count=4)
    (listed := tmp_path / "own.txt").write_text("\n".join(f"name{n}" for n in range(count)))
    options = "--preprocess", t.recipe, "--classes", listed, "-o", tmp_path / "out"
    for command in ("predict", t.model), ("deploy", t.model, "--calib"):
        error = cli(*command, tmp_path / "images", *options, status=2).stderr
        assert f"has {count} classes, but the model has 10" in error


# ---- Any company ----


def random_model(task, random):
    """The text, the weights and the recipe's keys. Sizes come from so few that many are equal."""
    side, depth = random.choice([6, 8], 2)
    last, depth = random.choice(["Identity", "Sigmoid"]), 1 if task in ("binary", "one map") else depth
    keys, tail = 'kind = "classify"', f"m = GlobalAveragePool(z) f = Flatten(m) y = {last}(f)"
    if task in ("one map", "maps"):
        keys, order = 'kind = "segment"', [[0, 1, 2, 3], [0, 2, 3, 1]][random.integers(2)]
        tail = f"t = Transpose<perm={order}>(z) y = {last}(t)"
    elif task == "dense":  # with boxes as fractions, and scores that may lack their sigmoid
        keys, depth = DETECT + '"yolov8"', 4 + depth
        tail = f"""t = Reshape(z, flat) b, c = Split<axis=1>(t, cuts) box = Sigmoid(b) score = {last}(c)
            y = Concat<axis=1>(box, score)"""
    elif task == "chosen":  # the columns are in any order
        keys, depth = DETECT + '"boxes"\norder = "xywh"', 4 + depth
        columns = ", ".join(random.permutation(["box", "score", "label"]))
        tail = f"""r = Reshape(z, flat) t = Transpose<perm=[0,2,1]>(r) b, c = Split<axis=2>(t, cuts)
            box = Sigmoid(b) m = ReduceMax(c, two) score = Sigmoid(m) best = ArgMax<axis=2>(c)
            label = Cast<to=1>(best) y = Concat<axis=2>({columns})"""
    weights = {
        "w": np.float32(random.normal(0, 0.02, (depth, 3, 1, 1))),
        "bias": np.float32(random.uniform(0.1, 0.45, depth)),
        **{"flat": np.int64([1, depth, -1]), "cuts": np.int64([4, depth - 4]), "two": np.int64([2])},
    }
    text = f"(float[1,3,{side},{side}] x) => (y) {{ z = Conv(x, w, bias) {tail} }}"
    return text, weights, keys + '\nvalues = "logits"' * (task == "dense" and last == "Identity"), side


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("task", ["classes", "binary", "maps", "one map", "dense", "chosen"])
def test_a_samples_answer_does_not_depend_on_which_other_samples_came_along(tmp_path, task, seed):
    random = np.random.default_rng([seed, len(task)])
    text, weights, keys, side = random_model(task, random)
    onnx.save(onnx.shape_inference.infer_shapes(graphs.parse(text, **weights)), model := tmp_path / "m.onnx")
    if seed % 2:
        model = bittrue.compile(model).save(tmp_path / "m.btm")
    # On the dark ones, every logit could be a probability.
    for n, most in enumerate([1, 2, 4, 256, 256]):
        Image.fromarray(random.integers(0, most, (side, side, 3), np.uint8)).save(tmp_path / f"{n}.png")

    def answers(company):
        (tmp_path / "list.txt").write_text("".join(f"{n}.png\n" for n in company))
        result = bittrue.predict(model, tmp_path / "list.txt", preprocess=recipe(keys))
        return {n: sample.records for n, sample in zip(company, result.samples, strict=True)}

    together = answers(range(5))
    assert any(together.values())
    for company in [0], [1], [4], [2, 0], random.permutation(5)[:3].tolist():
        assert answers(company) == {n: together[n] for n in company}
