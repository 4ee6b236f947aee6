"""Pad tokens, sides, positions and pooling come from the recipe, the config files or the graph."""

import json
import shutil

import numpy as np
import onnx
import onnxruntime
import pytest
import sentences
from graphs import parse
from tokenizers import Tokenizer, models, pre_tokenizers, processors

import bittrue
from bittrue import BittrueError

WORDS = sentences.VOCABULARY[4:]
GPT = [*WORDS, "<|endoftext|>"]
EOS = len(WORDS)
ROBERTA = ["<s>", "<pad>", "</s>", "<unk>", *WORDS]
DIMS = sentences.DIMS
TEXTS = ["a cat", "the red dog runs fast", "rain"]

# How a classifier finds its row, among those of h.
HEADS = {
    "by_pad": """pads = Equal(input_ids, eos)  real = Not(pads)  ones = Cast<to=1>(real)
        counts = CumSum<reverse=1>(ones, axis)  ends = Equal(counts, one)  marks = Cast<to=1>(ends)
        picks = Mul(marks, ones)  row = Unsqueeze(picks, middle)  chosen = MatMul(row, h)
        pooled = Squeeze(chosen, middle)""",
    "last": "pooled = Gather<axis=1>(h, minus)",
    "first": "pooled = Gather<axis=1>(h, zero)",
}


def hub(folder, head, vocabulary=GPT, *, blank=None, files=(), padding=None):
    """A classifier with one layer of attention and a table of positions, laid out as on a hub."""
    random = np.random.default_rng(0)
    places = random.standard_normal((34, 16), np.float32)
    if blank is not None:
        places[blank] = 0
    model = parse(
        f"""(int64[batch,tokens] input_ids, int64[batch,tokens] attention_mask,
             int64[batch,tokens] position_ids) => (float[batch,3] logits)
        <int64 zero = {{0}}, int64 minus = {{-1}}, int64 axis = {{1}}, int64 eos = {{{EOS}}},
         int64[1] middle = {{1}}, float one = {{1}}, float huge = {{-1e9}}> {{
            words = Gather(table, input_ids)  at = Gather(places, position_ids)  x = Add(words, at)
            q = MatMul(x, wq)  xt = Transpose<perm=[0,2,1]>(x)  qk = MatMul(q, xt)
            kept = Cast<to=1>(attention_mask)  gone = Sub(one, kept)  bias = Mul(gone, huge)
            mask = Unsqueeze(bias, middle)  masked = Add(qk, mask)  p = Softmax(masked)
            mixed = MatMul(p, x)  h = Add(x, mixed)  {HEADS[head]}  logits = MatMul(pooled, classes)
        }}""",
        table=random.standard_normal((len(vocabulary), 16), np.float32),
        places=places,
        wq=random.standard_normal((16, 16), np.float32) / 30,
        classes=random.standard_normal((16, 3), np.float32) / 5,
    )
    (folder / "onnx").mkdir(parents=True)
    onnx.save(model, path := folder / "onnx/model.onnx")
    library = Tokenizer(models.WordLevel({word: n for n, word in enumerate(vocabulary)}, "a"))
    library.pre_tokenizer = pre_tokenizers.Whitespace()
    if vocabulary is ROBERTA:
        library.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    if padding:
        library.enable_padding(**padding)
    library.save(str(folder / "tokenizer.json"))
    write(folder, dict(files))
    return path


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content))


def recipe(folder, keys=""):
    (folder / "recipe.toml").write_text(f'tokenizer = "tokenizer.json"\n{keys}')
    return folder / "recipe.toml"


def alone(path, texts, first=0):
    """ONNX Runtime's answer for each text with no padding."""
    session = onnxruntime.InferenceSession(path)
    library = Tokenizer.from_file(str(path.parents[1] / "tokenizer.json"))
    library.no_padding()
    found = []
    for ids in (np.array([library.encode(text).ids]) for text in texts):
        positions = first + np.arange(ids.size)[None]
        feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "position_ids": positions}
        found.append(session.run(None, feeds)[0][0])
    return np.array(found)


def logits(model, texts=TEXTS, **options):
    return bittrue.run(model, texts, **options).tensors["logits"]


PAD = "<|endoftext|>"
LEFT = {"tokenizer_config.json": {"pad_token": {"content": PAD}, "padding_side": "left"}}


@pytest.mark.parametrize(
    ("head", "how", "keys"),
    [
        ("by_pad", {"files": {"config.json": {"pad_token_id": EOS}}}, ""),
        ("by_pad", {"files": {"special_tokens_map.json": {"pad_token": PAD}}}, ""),
        ("by_pad", {"files": {"onnx/tokenizer_config.json": {"pad_token": PAD}}}, ""),
        ("by_pad", {"padding": {"pad_id": EOS, "pad_token": PAD}}, ""),
        ("by_pad", {"padding": {"length": 128}}, ""),  # the library's default pad is no token of this one
        ("by_pad", {}, ""),  # the graph looks for it
        ("by_pad", {"files": {"config.json": {"pad_token_id": 0}}}, f'pad_token = "{PAD}"'),
        ("last", {"files": LEFT}, ""),
        ("last", {"padding": {"pad_id": EOS, "pad_token": PAD, "direction": "left"}}, ""),
        ("last", {}, f'padding_side = "Left"\npad_token = {EOS}'),
    ],
)
def test_padding_leaves_a_decoders_answer_as_it_is(tmp_path, head, how, keys):
    path = hub(tmp_path, head, **how)
    found = logits(path, preprocess=recipe(tmp_path, keys), dims=DIMS)
    np.testing.assert_allclose(found, alone(path, TEXTS), atol=1e-5)


@pytest.mark.parametrize(
    ("how", "keys", "first"),
    [
        ({"files": {"config.json": {"model_type": "xlm-roberta", "pad_token_id": 1}}}, "", 2),
        ({"files": {"config.json": {"model_type": "mpnet"}}}, "", 2),
        ({"files": {"config.json": {"model_type": "bert", "pad_token_id": 1}}}, "", 0),
        ({"blank": 1}, "", 2),
        ({}, "first_position = 2", 2),
    ],
)
def test_positions_start_where_the_model_starts_them(tmp_path, how, keys, first):
    path = hub(tmp_path, "first", ROBERTA, **how)
    options = {"preprocess": recipe(tmp_path, keys), "dims": DIMS}
    for model, more in ((path, options), (bittrue.compile(path, **options), {})):
        np.testing.assert_allclose(logits(model, **more), alone(path, TEXTS, first), atol=1e-4)


@pytest.mark.parametrize(
    ("head", "vocabulary", "key"),
    [
        ("last", GPT, "padding_side"),
        ("first", ROBERTA, "first_position"),
        ("by_pad", [*WORDS, "x"], "pad_token"),
    ],
)
def test_what_nothing_states_is_asked_for(tmp_path, head, vocabulary, key):
    path, options = hub(tmp_path, head, vocabulary), {"preprocess": tmp_path / "tokenizer.json", "dims": DIMS}
    for call in (bittrue.run, bittrue.compile):
        with pytest.raises(BittrueError, match=f"{key} = "):
            call(path, TEXTS, **options)


def test_a_damaged_config_file_is_named(tmp_path):
    path = hub(tmp_path, "last")
    (tmp_path / "config.json").write_text('{"pad_token_id": ')
    with pytest.raises(BittrueError, match=r"config\.json cannot be read"):
        bittrue.compile(path, dims=DIMS)


@pytest.mark.parametrize("beside", ["model", "tokenizer"])
def test_what_was_stated_moves_with_the_model(tmp_path, beside):
    path = hub(tmp_path / "model", "last")
    (tmp_path / "tokenizer").mkdir()
    expected = alone(path, TEXTS)
    tokenizer = shutil.move(tmp_path / "model/tokenizer.json", tmp_path / "tokenizer")
    write(tmp_path / beside, LEFT)
    quantized = bittrue.quantize(
        path, sentences.sentences(30, 0), preprocess=tokenizer, dims=DIMS, effort="fast"
    )
    quantized.save(qdq := tmp_path / "moved.onnx")
    shutil.rmtree(tmp_path / beside)
    write(tmp_path, {"tokenizer_config.json": {"padding_side": "right"}})  # another model's
    for model in (qdq, bittrue.compile(qdq).to_bytes()):
        assert bittrue.tokenize("a", model)["input_ids"].tolist() == [[*[EOS] * 11, 0]]
        np.testing.assert_allclose(logits(model), expected, atol=0.2)


def test_arrays_of_ids_are_padded_on_the_models_side(tmp_path):
    path = hub(tmp_path, "last", files=LEFT)
    arrays = {"input_ids": np.array([[0, 2], [29, EOS]]), "attention_mask": np.array([[1, 1], [1, 0]])}
    found = logits(path, arrays, dims=DIMS)
    np.testing.assert_allclose(found, alone(path, ["a cat", "rain"]), atol=1e-5)


def test_a_closing_token_that_also_pads_is_no_padding(tmp_path):
    table = np.random.default_rng(0).standard_normal((len(sentences.VOCABULARY), 8), np.float32)
    text = "(int64[1,6] input_ids) => (float[1,6,8] hidden) { hidden = Gather(table, input_ids) }"
    onnx.save(parse(text, table=table), path := tmp_path / "model.onnx")
    sentences.tokenizer().save(str(tmp_path / "tokenizer.json"))
    keys = 'pad_token = "[SEP]"\n[task]\nkind = "embed"\npooling = "last"\nnormalize = false'
    assert (bittrue.embed_texts("a cat", path, recipe(tmp_path, keys)) == table[2]).all()


def modules(*kinds, **pooling):
    listed = [
        {"path": f"{n}_{kind}", "type": f"sentence_transformers.models.{kind}"}
        for n, kind in enumerate(("Transformer", "Pooling", *kinds))
    ]
    return {"modules.json": listed} | ({"1_Pooling/config.json": pooling} if pooling else {})


@pytest.fixture
def encoder(tmp_path):
    sentences.as_on_a_hub(tmp_path)
    return tmp_path / "onnx/model.onnx", {"dims": {"sequence_length": 12}}


@pytest.mark.parametrize(
    ("files", "keys", "pool", "normalized"),
    [
        ({"1_Pooling/config.json": {"pooling_mode_cls_token": True}}, "", lambda x: x[0], True),
        (modules("Normalize", pooling_mode_max_tokens=True), "", lambda x: x.max(0), True),
        (modules(pooling_mode_lasttoken=True, pooling_mode_mean_tokens=False), "", lambda x: x[-1], False),
        (modules(pooling_mode="cls"), 'padding_side = "left"', lambda x: x[0], False),
        (modules(pooling_mode="cls"), '[task]\nkind = "embed"\nnormalize = true', lambda x: x[0], True),
        (modules("Dense"), '[task]\nkind = "embed"\npooling = "max"', lambda x: x.max(0), False),
        ({"config.json": {"model_type": "bert"}}, "", lambda x: x.mean(0), True),
    ],
)
def test_pooling_is_as_stated(tmp_path, encoder, files, keys, pool, normalized):
    path, options = encoder
    write(tmp_path, files)
    expected = np.array(list(map(pool, sentences.unpadded(path, TEXTS))))
    expected /= np.linalg.norm(expected, axis=1, keepdims=True) if normalized else 1
    artifact = bittrue.compile(path, preprocess=recipe(tmp_path, keys), **options).to_bytes()
    np.testing.assert_allclose(bittrue.embed_texts(TEXTS, artifact), expected, atol=1e-4)
    assert len(bittrue.predict(artifact, TEXTS).warnings) == ("config.json" in files)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (modules("Dense", pooling_mode_mean_tokens=True), "a Dense module"),
        (modules(pooling_mode_weightedmean_tokens=True), "weightedmean"),
        (modules(pooling_mode_cls_token=True, pooling_mode_mean_tokens=True), "cls and mean"),
        (modules(), "lacks 1_Pooling/config.json"),
        ({"config.json": {"model_type": "qwen3"}}, "a decoder"),
    ],
)
def test_pooling_that_cannot_be_followed_is_refused(tmp_path, encoder, files, message):
    path, options = encoder
    write(tmp_path, files)
    artifact = bittrue.compile(path, preprocess=tmp_path / "tokenizer.json", **options)
    for call in (lambda: bittrue.embed_texts(TEXTS, artifact), lambda: bittrue.predict(artifact, TEXTS)):
        with pytest.raises(BittrueError, match=f"{message}.*pooling = "):
            call()
    assert bittrue.run(artifact, TEXTS).tensors["last_hidden_state"].any()


def test_a_default_prompt_is_the_prefix(tmp_path, encoder):
    path, options = encoder
    stated = {"config_sentence_transformers.json": {"prompts": {"q": "the "}, "default_prompt_name": "q"}}
    write(tmp_path, stated | modules(pooling_mode="mean", include_prompt=False))
    with bittrue.Runner(path, **options) as runner:
        assert bittrue.tokenize("cat", runner, recipe(tmp_path))["input_ids"][0, :4].tolist() == [1, 5, 6, 2]
        with pytest.raises(BittrueError, match="include_prompt"):
            bittrue.embed_texts("cat", runner, recipe(tmp_path))
        assert bittrue.embed_texts("cat", runner, recipe(tmp_path, 'prefix = ""')).any()


def test_only_calibration_cuts_a_long_text_unasked(tmp_path):
    path, texts = sentences.save(tmp_path, "embed"), [*sentences.sentences(20, 0), "cat " * 20]
    options = {"preprocess": tmp_path / "tokenizer.json", "dims": DIMS, "effort": "fast"}
    artifact = bittrue.compile(path, texts, **options)
    assert "1 of 21 texts" in "".join(artifact.warnings)
    for call in (
        lambda: bittrue.predict(artifact, texts),
        lambda: bittrue.run(artifact, texts),
        lambda: bittrue.evaluate(artifact, texts, baseline=path),
        lambda: bittrue.embed_texts(texts, artifact),
        lambda: bittrue.tokenize(texts, artifact),
        lambda: bittrue.deploy(path, texts[:9], tmp_path / "out", evaluation=texts, **options),
    ):
        with pytest.raises(BittrueError, match=r"texts\[20\]: the text has 22 tokens.*truncate = true"):
            call()
    (tmp_path / "cut.toml").write_text("truncate = true")  # the artifact has the tokenizer
    with pytest.warns(UserWarning, match="were cut to the model's 12 tokens") as caught:
        cut = bittrue.embed_texts(texts[-1], artifact, tmp_path / "cut.toml")
    assert caught[0].filename == __file__
    assert (cut == bittrue.embed_texts("cat " * 10, artifact)).all()


@pytest.mark.parametrize("seed", range(6))
def test_an_answer_does_not_depend_on_the_other_texts(tmp_path, seed):
    random = np.random.default_rng(seed)
    head, files = [("by_pad", {}), ("last", LEFT), ("first", {})][seed % 3]
    path, texts = hub(tmp_path, head, files=files), sentences.sentences(9, seed, most=12)
    lengths = (*sorted(random.choice([3, 4, 6, 8], 2, replace=False).tolist()), 16)  # the width is 16 too
    options = {"preprocess": tmp_path / "tokenizer.json", "dims": {"tokens": lengths}}
    options |= {"batch": int(random.integers(2, 5))}
    floating = bittrue.compile(path, **options)
    np.testing.assert_allclose(logits(floating, texts), alone(path, texts), atol=1e-4)
    artifact = bittrue.compile(path, sentences.sentences(20, 9), effort="fast", **options)
    singly = np.concatenate([logits(artifact, [text]) for text in texts])
    for count in (2, 5, 9):
        order = random.permutation(9)[:count]
        assert logits(artifact, [texts[n] for n in order]).tobytes() == singly[order].tobytes()
