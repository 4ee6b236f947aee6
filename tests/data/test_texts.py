"""From files of text to token ids."""

import json
import sys

import numpy as np
import pytest
import sentences

from bittrue import BittrueError, Recipe, TensorInfo
from bittrue.data import open_samples

NAMES = ("input_ids", "attention_mask", "token_type_ids")


def ports(names=NAMES, length=8, types=("int64",) * 4):
    return [TensorInfo(name, (1, length), np.dtype(kind)) for name, kind in zip(names, types, strict=False)]


@pytest.fixture
def recipe(tmp_path):
    sentences.tokenizer().save(str(tmp_path / "tokenizer.json"))

    def load(keys=""):
        (tmp_path / "recipe.toml").write_text(f'tokenizer = "tokenizer.json"\n{keys}')
        return Recipe.load(tmp_path / "recipe.toml")

    return load


@pytest.fixture
def read(tmp_path, recipe):
    def opened(name, content, keys=""):
        (tmp_path / name).write_bytes(content.encode())
        return open_samples(tmp_path / name, ports(), recipe=recipe(keys))

    return opened


def rows(dataset):
    return [(*entry.texts, entry.label) for entry in dataset.entries]


def lists(feeds):
    return {name: array[0].tolist() for name, array in feeds.items()}


LABELLED = [("the cat, a dog runs", "1"), ('a "big" bird sings fast', "0"), ("red fish swims in rain", "1")]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'text,label\n"{0}",1\n"{q}",0\n{2},1\n'),
        ("a.csv", '"{0}",1\n"{q}",0\n{2},1'),
        ("a.CSV", '\ufeffReviews, 2024\r\n\r\nLabel;Sentence;\r\n1;{0};\r\n0;"{q}";\r\n;;\r\n1;{2};\r\n'),
        ("a.csv", 'sep=;\nreview;stars\n{0};1\n"{q}";0\n{2};1\n'),
        ("a.csv", ',idx,label_text,text,label\n0,7,pos,"{0}",1\n1,8,neg,"{q}",0\n2,9,pos,{2},1\n'),
        ("a.tsv", "sentence\tlabel\n{0} \t1\n{1}\t0\nsentence\tlabel\n{2}\t1\n"),
        ("a.tsv", "Sentences\nsentence\tlabel\n{0}\t1\n{1}\t0\n{2}\t1\nTotal\t2\n"),
        ("a.txt", 'text;label\n{0};1\n"{q}";0\n{2};1\n'),
        ("a.tsv", "Input\tOutput\ntext\tlabel\n{0}\t1\n{1}\t0\n{2}\t1\n"),
        ("a.tsv", '1\t{0}\n0\t"{q}"\n1\t{2}\n'),
        ("a.txt", "q1\t{0}\t1\nq2\t{1}\t0\nq3\t{2}\t1\n"),
        ("a.jsonl", "\n".join(json.dumps({"id": [0], "label": y == "1", "Text": x}) for x, y in LABELLED)),
    ],
)
def test_tables_as_people_save_them(read, name, content):
    texts = [text for text, _ in LABELLED]
    if not name.endswith("jsonl"):
        content = content.format(*texts, q=texts[1].replace('"', '""'))
    assert rows(read(name, content)) == LABELLED


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        # As in GLUE, where a quote that opens in one line must not swallow the next.
        ("a.tsv", 'text\tlabel\n" a cat\t1\nruns "\t0\n', [('" a cat', "1"), ('runs "', "0")]),
        ("a.tsv", 'text\tlabel\n"a cat\nruns"\t1\n"a\tdog"\t0\n', [("a cat\nruns", "1"), ("a\tdog", "0")]),
        ("a.txt", '# a, b\n"c"; 1\nd\u2028e\n', [("# a, b", None), ('"c"; 1', None), ("d\u2028e", None)]),
        ("a.csv", 'text\nred, blue\n"a, b"\n12\n', [("red, blue", None), ("a, b", None), ("12", None)]),
        (
            "a.csv",
            "a cat;a dog;3,25\nthe sun;rain;0,5\n",
            [("a cat", "a dog", "3,25"), ("the sun", "rain", "0,5")],
        ),
        ("a.csv", "score,passage,query\n1,a cat,dog\n", [("dog", "a cat", "1")]),
        ("a.csv", "is it,question\nit is,fact\nis he,question\nhe is,fact\n", None),
        (
            "a.csv",
            "text,label,comment\na cat,1,it is a good one\na dog,0,\n",
            [("a cat", "1"), ("a dog", "0")],
        ),
        ("a.csv", "comment,label\na cat,1\ntotal,1\n", [("a cat", "1"), ("total", "1")]),
        ("a.csv", "Satz;Punkte\na cat;1\na dog;0\n", [("a cat", "1"), ("a dog", "0")]),
        ("a.csv", "text,author,year\na cat,Ann,2001\n", [("a cat", None)]),
        ("a.csv", "passage,text,score\na cat,dog,1\n", [("dog", "a cat", "1")]),
        ("a.csv", "My report\n\ntext\na cat\n", [("a cat", None)]),
        ("a.csv", "sep=;\na cat;1\na dog;0\n", [("a cat", "1"), ("a dog", "0")]),
        ("a.txt", "answer\ncat\n", [("answer", None), ("cat", None)]),
        ("a.json", '[\n {"text": "a cat",\n  "label": 1}\n]', [("a cat", "1")]),
        ("a.json", '{"version": 1, "data": [{"text": "a cat", "label": 1}]}', [("a cat", "1")]),
        ("a.json", '["a cat", "a dog"]', [("a cat", None), ("a dog", None)]),
        ("a.json", '[["a cat", "a dog"]]', [("a cat", "a dog", None)]),
        ("a.json", '{"text": "a cat"}\n{"text": "a dog"}\n', [("a cat", None), ("a dog", None)]),
        ("a.jsonl", '["a cat", "a dog"]\n', [("a cat", "a dog", None)]),
        ("a.jsonl", '"a cat"\n"a dog"\n', [("a cat", None), ("a dog", None)]),
        ("a.jsonl", '{"sentence2": "b", "sentence1": "a", "score": 2.5}', [("a", "b", "2.5")]),
    ],
)
def test_what_is_text_and_what_is_not(read, name, content, expected):
    assert rows(read(name, content)) == (expected or [tuple(x.split(",")) for x in content.splitlines()])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "text,label\na cat,1\nred, blue,0\na dog,1\n", "line 3 has 3 cells"),
        ("a.csv", 'text,label\na cat,1\n"red,0\na dog,1\n', "line 3: a cell cannot be read"),
        ("a.csv", "a cat,7,3\na dog,2,9\n", "unclear which to read"),
        ("a.csv", "text,label\n", "holds no texts"),
        ("a.csv", "text,label\n,1\n,0\n", "empty in every row"),
        ("a.json", '[\n{"text": "a"},\n{text}]', "line 3: Expecting property name"),
        ("a.json", '[{"text": "a"}, {"txet": "cat"}]', "record 2 has no text"),
        ("a.json", '{"text": ["a", "cat"], "label": [0, 1]}', "'text' holds several values"),
        ("a.jsonl", '{"text": "a", "label": [0, 1]}', "'label' holds several values"),
        ("a.csv", "Satz;Kategorie\na cat runs;Tier\nthe sun;Wetter\na dog;Tier\n", "may be a header"),
        ("a.csv", "Satz;Kategorie\na cat runs;Tier\nthe sun;Wetter\n", "may be a header"),
        ("a.csv", "Frage,Antwort\na cat runs,the sun\na dog,the rain\n", "may be a header"),
        ("a.csv", "Satz\na cat runs\nthe sun\n", "may be a header"),
        ("a.csv", "a cat runs,\nthe sun sets,1\na dog runs,0\n", "line 1 has one cell filled"),
        ("a.csv", ",1\n,0\n,1\n", "unclear which to read"),
        ("a.csv", "sentence2,score\na cat,1\n", "unclear which to read"),
        ("a.csv", "text,body,label\na cat,a dog,1\n", "unclear which to read"),
        ("a.csv", "query,candidate,score\na cat,a dog,1\n", "text_columns"),
        ("a.csv", "sentence,paraphrase,label\na cat,a big dog runs,1\n", "text_columns"),
        ("a.csv", "text,topic,sentiment\na cat,0,1\na dog,1,0\n", "label_column"),
        ("a.csv", "a cat runs in rain,very good\nthe dog sleeps in a house,very bad\n", "unclear which"),
        ("a.txt", "\n \n", "holds no texts"),
        ("a.jsonl", '{"text": "a"}\n{text: 1}\n', "line 2: Expecting property name"),
        ("a.jsonl", '{"text": "\\ud800"}', "line 1: the tokenizer cannot read"),
        ("a.txt", "a " * 50_001, "line 1: the text is over the limit of 100,000"),
    ],
    ids=lambda value: value[:30],
)
def test_faults_name_their_line(read, name, content, message):
    with pytest.raises(BittrueError, match=message):
        list(read(name, content))


@pytest.mark.parametrize("name", ["a.csv", "a.txt", "a.json"])
def test_the_recipe_names_the_columns(read, name):
    keys = 'text_columns = ["satz"]\nlabel_column = "Kategorie"'
    table = [("text", "Kategorie", "Satz"), ("x", "Tier", "a cat, a dog"), ("y", "Wetter", "rain, sun")]
    content = "\n".join(map(";".join, table))
    if name == "a.json":
        content = json.dumps([dict(zip(table[0], row, strict=True)) for row in table[1:]])
    assert rows(read(name, content, keys)) == [("a cat, a dog", "Tier"), ("rain, sun", "Wetter")]
    assert rows(read("b.csv", "text,label\na cat,1\n", keys)) == [("a cat", "1")]
    with pytest.raises(BittrueError, match="unclear which to read"):
        read("c.csv", "text,Staz,label\nx,a cat,1\n", keys)


def test_an_empty_line_is_passed_over_and_an_empty_text_is_run(read):
    lines = read("a.txt", "a cat\n\n  \na dog\n")
    assert [sample.name for sample in lines] == ["a.txt:1", "a.txt:4"]
    assert "passed over (2, starting with line 2)" in "".join(lines.warnings)
    cells = read("a.csv", "text,label\na cat,0\n,1\n")
    assert cells[1].feeds["input_ids"].tolist() == [[1, 2, 3, 3, 3, 3, 3, 3]]
    assert "empty texts were run as such (1, starting with line 3)" in "".join(cells.warnings)


def test_a_long_text_is_refused_unless_the_recipe_cuts_it(read):
    content = "a a a a a a\na the cat dog bird fish runs\n"
    cut = read("a.txt", content, "truncate = true")
    assert cut[1].feeds["input_ids"].tolist() == [[1, 4, 5, 6, 7, 8, 9, 2]]
    (warning,) = cut.warnings
    assert warning.startswith("1 of 2 texts") and "line 2" in warning and "longest has 9" in warning
    strict = read("a.txt", content)
    assert strict[0].feeds["attention_mask"].all()
    with pytest.raises(BittrueError, match="line 2: the text has 9 tokens, and the model takes 8"):
        strict[1]


@pytest.mark.parametrize(("length", "side"), [(8, "right"), (9, "right"), (9, "left")])
def test_pairs_are_cut_and_padded_as_by_the_library(recipe, tmp_path, length, side):
    library = sentences.tokenizer()
    library.enable_truncation(length, direction=side)
    library.enable_padding(length=length, pad_id=3, direction=side)
    library.save(str(tmp_path / "tokenizer.json"))
    cutting = recipe("truncate = true")
    pairs = list(zip(sentences.sentences(60, 0, 7), sentences.sentences(60, 1, 7), strict=True))
    for pair, sample in zip(pairs, open_samples(pairs, ports(length=length), recipe=cutting), strict=True):
        found = library.encode(*pair)
        assert list(lists(sample.feeds).values()) == [found.ids, found.attention_mask, found.type_ids]


def test_the_files_own_lengths_are_ignored(tmp_path):
    library = sentences.tokenizer()
    library.enable_truncation(3, direction="left")
    library.enable_padding(length=128, pad_id=3)
    library.save(str(tmp_path / "odd.json"))
    feeds = open_samples(["a the cat"], ports(), recipe=tmp_path / "odd.json")[0].feeds
    assert feeds["input_ids"].tolist() == [[1, 4, 5, 6, 2, 3, 3, 3]]


def test_each_input_gets_its_own(recipe):
    ids, mask, types = [1, 6, 2, 7, 2, 3], [1, 1, 1, 1, 1, 0], [0, 0, 0, 1, 1, 0]
    inputs = ports(("segment_ids", "position_ids", "input_mask", "x"), 6, ("uint8", "int32", "f4", "int32"))
    feeds = open_samples([("cat", "dog")], inputs, recipe=recipe("first_position = 0"))[0].feeds
    assert list(lists(feeds).values()) == [types, [0, 1, 2, 3, 4, 0], mask, ids]
    assert [array.dtype for array in feeds.values()] == [info.dtype for info in inputs]
    with pytest.raises(BittrueError, match=r'inputs = \["ids", "mask"\]'):
        open_samples(["cat"], ports("ab", 6), recipe=recipe())
    told = recipe('inputs = ["mask", "ids"]\nprefix = "a "')
    feeds = open_samples(["dog"], ports("ab", 6), recipe=told)[0].feeds
    assert lists(feeds) == {"a": [1, 1, 1, 1, 0, 0], "b": [1, 4, 7, 2, 3, 3]}


def test_arrays_of_ids_are_renamed_and_padded():
    arrays = {
        "input_ids": np.array([[1, 6, 2], [1, 2, 0]]),
        "attention_mask": np.array([[1, 1, 1], [1, 1, 0]]),
    }
    dataset = open_samples(arrays | {"labels": np.array([1, 0])}, ports(("mask", "ids", "types"), 4))
    assert lists(dataset[1].feeds) == {"mask": [1, 1, 0, 0], "ids": [1, 2, 0, 0], "types": [0] * 4}
    assert dataset[0].label == 1
    with pytest.raises(BittrueError, match="sample 0 has 3 tokens, and the model takes 2"):
        open_samples(arrays, ports(length=2))


def test_a_list_of_files_is_not_taken_for_texts(recipe, tmp_path):
    np.save(tmp_path / "one.npy", np.arange(8))
    (tmp_path / "list.txt").write_text("one.npy 1\n")
    for given in (None, recipe()):
        (sample,) = open_samples(tmp_path / "list.txt", ports(NAMES[:1]), recipe=given)
        assert lists(sample.feeds) == {"input_ids": list(range(8))}


def test_a_recipe_holds_its_tokenizer(recipe, tmp_path):
    text = recipe('[task]\nkind = "embed"\npooling = "CLS"\nnormalize = false').to_toml()
    (tmp_path / "tokenizer.json").unlink()
    again = Recipe.from_toml(text)
    assert (again.task.pooling, again.task.normalize, str(tmp_path) in text) == ("cls", False, False)
    assert again.tokenizer(["cat"], 8).ids == [1, 6, 2]
    with pytest.raises(BittrueError, match="should hold it"):
        Recipe.from_toml('tokenizer = "recipe.toml"')
    with pytest.raises(BittrueError, match="is damaged"):
        Recipe.from_toml(text.replace("base64,", "base64,AAAA")).tokenizer(["cat"], 8)


def test_faults_of_the_set_up(recipe, tmp_path, monkeypatch):
    (tmp_path / "a.txt").write_text("a cat\n")
    with pytest.raises(BittrueError, match="needs a tokenizer"):
        open_samples(tmp_path / "a.txt", ports())
    with pytest.raises(BittrueError, match="resize is not for texts"):
        recipe("resize = 3")
    with pytest.raises(BittrueError, match=r"below the line \[task\]"):
        recipe('pooling = "cls"')
    (tmp_path / "config.json").write_text("{}")
    with pytest.raises(BittrueError, match=r"config\.json: not a tokenizer\.json"):
        Recipe.load(tmp_path / "config.json")
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(BittrueError, match="`text` extra"):
        Recipe.load(tmp_path / "config.json")
