"""Text models through every command."""

import csv
import json
import math
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import sentences
from click.testing import CliRunner
from scipy import stats
from sentences import DIMS

import bittrue
from bittrue import BittrueError
from bittrue.cli import app
from bittrue.tasks.embedding.task import pooled

MARKUP = '=1+1 <script>"cat"</script> [bold]\x1b[2J'


def write(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return path


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("text")
    models = {head: sentences.save(folder, head) for head in ("embed", "classify", "rank")}
    texts, random = sentences.sentences(80, 0), np.random.default_rng(0)
    vectors = np.array([rows.mean(axis=0) for rows in sentences.unpadded(models["embed"], texts)])
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    cosines = (vectors[::2] * vectors[1::2]).sum(axis=1)
    scores = np.round(5 * cosines + random.normal(0, 0.7, 40), 1)  # with ties
    pairs = write(folder / "pairs.csv", zip(texts[::2], texts[1::2], scores, strict=True))
    options = {"preprocess": folder / "tokenizer.json", "dims": DIMS}
    calib = sentences.sentences(40, 1)
    artifact = bittrue.compile(models["embed"], calib, **options).save(folder / "embed.btm")
    return SimpleNamespace(**locals(), **models)


def test_spearman_is_scipys_on_unpadded_sentences(made):
    result = bittrue.evaluate(made.embed, made.pairs, batch=3, **made.options)
    score = result.scores[0]
    assert score.spearman == pytest.approx(stats.spearmanr(made.cosines, made.scores)[0])
    assert score.pearson == pytest.approx(stats.pearsonr(made.cosines, made.scores)[0], abs=1e-5)
    assert 0.1 < score.spearman_interval[1] - score.spearman_interval[0] < 0.6


def test_scores_from_a_file_and_a_limit_that_parts_a_pair(made, tmp_path):
    bare = write(tmp_path / "bare.csv", zip(made.texts[::2], made.texts[1::2], strict=True))
    labels = write(tmp_path / "scores.txt", zip(-made.scores, strict=True))
    score = bittrue.evaluate(made.embed, bare, labels=labels, limit=41, **made.options).scores[0]
    assert score.spearman == pytest.approx(stats.spearmanr(made.cosines[:20], -made.scores[:20])[0])
    assert score.spearman_interval[0] < score.spearman < 0
    with pytest.raises(BittrueError, match="no two scores that differ"):
        bittrue.evaluate(made.embed, made.pairs, limit=3, **made.options)


def test_a_stopped_evaluation_resumes(made, tmp_path):
    options = {
        "baseline": made.embed,  # which takes its sizes from the artifact
        "predictions": (log := tmp_path / "p.csv"),
        "max_drop": 3,
    }
    whole = bittrue.evaluate(made.artifact, made.pairs, workers=1, **options)
    log.write_text("".join(log.read_text().splitlines(keepends=True)[:32]))
    resumed = bittrue.evaluate(made.artifact, made.pairs, resume=True, workers=2, **options)
    assert (resumed.resumed, resumed.paired, resumed.agreement) == (31, whole.paired, whole.agreement)
    assert whole.ok and whole.paired.samples == 40 and 0.999 < whole.agreement < 1


@pytest.mark.parametrize("pooling", ["mean", "cls", "max"])
def test_embeddings_of_strings(made, pooling):
    recipe = made.folder / f"{pooling}.toml"
    recipe.write_text(
        f'tokenizer = "tokenizer.json"\n[task]\nkind = "embed"\npooling = "{pooling}"\nnormalize = false'
    )
    pool = {"mean": lambda x: x.mean(0), "cls": lambda x: x[0], "max": lambda x: x.max(0)}[pooling]
    expected = list(map(pool, sentences.unpadded(made.embed, made.texts[:5])))
    with bittrue.Runner(made.embed, dims=DIMS, batch=2) as runner:
        np.testing.assert_allclose(bittrue.embed_texts(made.texts[:5], runner, recipe), expected, atol=1e-5)
    with pytest.raises(BittrueError, match="a part of the input"):
        bittrue.compile(made.embed, preprocess=recipe, dims=DIMS).save(made.folder / "tokenizer.json")


def test_pooling_adds_in_the_stated_order():
    random = np.random.default_rng(0)
    rows = (random.normal(size=(200, 9)) * 10.0 ** random.integers(-3, 3, (200, 9))).astype(np.float32)
    rows[50], rows[150] = 1e16, -1e16  # what lies between is lost, but only in this order
    mean, squares = [0.0] * 9, 0.0
    for row in rows.tolist():
        mean = [total + x for total, x in zip(mean, row, strict=True)]
    for x in (mean := [total / 200 for total in mean]):
        squares += x * x
    expected = np.array([x / math.sqrt(squares) for x in mean], np.float32)
    assert pooled(np.asfortranarray(rows), "mean", True).tobytes() == expected.tobytes()


def test_an_artifact_needs_no_other_file(made):
    vectors = bittrue.embed_texts(made.texts[:4], made.artifact.read_bytes())
    assert ((vectors * made.vectors[:4]).sum(axis=1) > 0.999).all()
    with bittrue.Runner(made.artifact, "simulator") as runner:
        assert bittrue.embed_texts(made.texts[2], runner).tobytes() == vectors[2].tobytes()
        assert runner.run(bittrue.tokenize("a cat", runner))["last_hidden_state"].shape[2] == sentences.WIDTH
    assert len(bittrue.inspect(made.artifact).models[0].recipe) < 60


def test_each_text_runs_at_its_own_length_and_keeps_its_bytes(made, monkeypatch):
    options, texts = (
        made.options | {"dims": {"tokens": (4, 8, 12)}},
        ["a cat", "the red dog runs fast", "a " * 9],
    )
    planned = bittrue.compile(made.embed, made.calib, **options)
    paired = bittrue.compile(made.embed, batch=2, **options)
    expected = bittrue.run(made.artifact, texts).tensors["last_hidden_state"]
    assert expected[0, :4].all() and not expected[0, 4:].any()
    alone = bittrue.embed_texts(texts, bittrue.compile(made.embed, **made.options))
    assert bittrue.embed_texts(texts, paired).tobytes() == alone.tobytes()

    lengths, run = [], bittrue.Runner.run

    def watched(self, feeds, **how):
        lengths.append(feeds["input_ids"].shape[1])
        return run(self, feeds, **how)

    monkeypatch.setattr(bittrue.Runner, "run", watched)
    assert bittrue.run(planned, texts).tensors["last_hidden_state"].tobytes() == expected.tobytes()
    vectors = [sample.answer.values for sample in bittrue.predict(planned, texts).samples]
    assert bittrue.embed_texts(texts, planned).tobytes() == np.stack(vectors).tobytes()
    assert sorted(lengths) == sorted([4, 7, 11] * 3)


def test_a_token_id_outside_the_table(made):
    feeds = bittrue.tokenize("a cat", made.artifact)
    feeds["input_ids"][0, 1] = len(sentences.VOCABULARY)
    with pytest.raises(BittrueError, match="index 36 is outside its axis of size 36"):
        bittrue.run(made.artifact, feeds)


def test_a_classifier_with_named_classes(made, tmp_path):
    names = ["low", "mid", "high"]
    best = [int(scores.argmax()) for scores in sentences.unpadded(made.classify, made.texts)]
    labels = [names[(number + (row < 8)) % 3] for row, number in enumerate(best)]
    data = write(tmp_path / "a.csv", zip(made.texts, labels, strict=True))
    with pytest.raises(BittrueError, match="give --classes"):
        bittrue.evaluate(made.classify, data, **made.options)
    recipe = made.folder / "classes.toml"
    recipe.write_text(
        f'tokenizer = "tokenizer.json"\n[task]\nkind = "classify"\nclasses = {json.dumps(names)}'
    )
    assert bittrue.evaluate(made.classify, data, preprocess=recipe, dims=DIMS).top1 == 0.9
    (record,) = bittrue.predict(made.classify, made.texts[:1], preprocess=recipe, dims=DIMS).records
    assert (record["text"], record["name"]) == (made.texts[0], names[best[0]])
    budget = bittrue.quantize(made.classify, data, preprocess=recipe, dims=DIMS, max_drop=20).budget
    assert budget.met and budget.labelled
    with pytest.raises(BittrueError, match="are not used: the model gives embeddings"):
        bittrue.evaluate(made.artifact, data)


def test_a_reranker_reads_a_pair_at_once(made, tmp_path):
    pairs = list(zip(sentences.sentences(30, 2, 4), sentences.sentences(30, 3, 4), strict=True))
    logits, relevant = np.ravel(sentences.unpadded(made.rank, pairs)), np.arange(30) % 2
    data = write(tmp_path / "a.csv", [(*pair, y) for pair, y in zip(pairs, relevant, strict=True)])
    result = bittrue.deploy(made.rank, pairs, tmp_path / "out", evaluation=data, **made.options)
    assert result.ok, result.verdict
    assert result.evaluation.baseline.spearman == pytest.approx(stats.spearmanr(logits, relevant)[0])


def test_deploy_reports_texts_as_text(made, tmp_path):
    rows = [(MARKUP, "a dog", 0), *zip(made.texts[:10], made.texts[10:20], range(10), strict=True)]
    data = write(tmp_path / "a.csv", rows)
    options = made.options | {
        "preprocess": bittrue.Recipe(tokenizer=made.options["preprocess"], truncate=True)
    }
    result = bittrue.deploy(made.embed, made.pairs, tmp_path, evaluation=data, max_drop=15, **options)
    assert result.ok, result.verdict
    budget, check = result.quantized.budget, result.quantized.self_check.after
    assert (budget.labelled, check.metric, check.state) == (False, "Spearman", "near")
    page = result.files["report"].with_suffix(".samples.html").read_text()
    assert "&lt;script&gt;" in page and "<script" not in page and "cosine 0.99" in page
    log, model = tmp_path / "p.csv", str(result.files["artifact"])
    bittrue.evaluate(model, data, predictions=log)
    assert next(csv.DictReader(log.read_text().splitlines()))["sample"].startswith("'=1+1")
    shown = CliRunner().invoke(app, ["predict", model, str(data), "-o", str(tmp_path)]).output
    assert "[bold]\\x1b[2J" in shown
    assert json.loads((tmp_path / "predictions.json").read_text())[0]["text"] == MARKUP


def test_padding_counts_in_no_comparison(made, tmp_path):
    texts, name = made.texts[:6], "last_hidden_state"
    clean = bittrue.run(made.embed, texts, tmp_path / "float.npz", **made.options)
    littered = {name: np.where(clean.mask[..., None], clean.tensors[name], np.float32(1e3))}
    assert bittrue.compare(littered, tmp_path / "float.npz", exact=True).ok
    assert bittrue.verify(made.artifact, texts, reference=littered, tolerance=bittrue.Tolerance()).ok
    littered[name][0, 0, 0] += 1
    assert not bittrue.compare(littered, tmp_path / "float.npz", exact=True).ok


def test_the_quantizers_figures_ignore_what_padding_holds(made, tmp_path):
    with bittrue.Runner(made.embed, dims=DIMS) as runner:
        feeds = bittrue.tokenize(made.calib, runner, made.options["preprocess"])
    other = feeds | {"input_ids": np.where(feeds["attention_mask"], feeds["input_ids"], 9)}
    results = [bittrue.deploy(made.embed, x, tmp_path, dims=DIMS, precision="bf16") for x in (feeds, other)]
    assert results[0].quantized.measured == results[1].quantized.measured
    assert results[0].quantized.measured.answer == "direction"
    assert results[0].errors == results[1].errors


def test_a_tokenizer_that_is_not_the_models(made, tmp_path):
    def saved(vocabulary):
        sentences.tokenizer(vocabulary).save(path := str(tmp_path / "other.json"))
        return {"preprocess": path}

    larger = saved([*sentences.VOCABULARY, "more"])
    for call in (bittrue.compile, bittrue.run):
        with pytest.raises(BittrueError, match="has 37 tokens, but the model's table for 'input_ids' has 36"):
            call(made.embed, made.texts, dims=DIMS, **larger)
    smaller = saved(sentences.VOCABULARY[:20])
    assert "another model's" in bittrue.run(made.embed, ["a cat"], dims=DIMS, **smaller).warnings[0]
    with pytest.raises(BittrueError, match="another vocabulary"):
        bittrue.run(made.artifact, ["a cat"], **smaller)


def test_padding_counts_in_no_layers_sensitivity(tmp_path):
    model = onnx.load(path := sentences.save(tmp_path, "embed"))
    options = {"preprocess": tmp_path / "tokenizer.json", "dims": DIMS, "sensitivity": True, "effort": "fast"}
    (table,) = (tensor for tensor in model.graph.initializer if tensor.name == "table")
    rows, found = onnx.numpy_helper.to_array(table).copy(), []
    for gain in (1, 100):
        rows[sentences.SPECIAL.index("[PAD]")] *= gain
        table.CopyFrom(onnx.numpy_helper.from_array(rows, "table"))
        onnx.save(model, path)
        found.append(bittrue.quantize(path, sentences.sentences(10, 0, most=4), **options).sensitivity)
    assert found[0] and found[0] == found[1]
