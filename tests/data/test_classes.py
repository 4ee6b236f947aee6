"""Files of class names, as people have them."""

import json

import pytest
import tiny
from PIL import Image

import bittrue
from bittrue import BittrueError

NAMES = ["ant", "bee", "20 km/h", "dog, hound", "eel", "no", "gnu", "hen", "ibis", "jay"]
PAIRS = list(enumerate(NAMES))[::-1]
FORMS = {
    "list.json": json.dumps(NAMES),
    "indented.txt": json.dumps(NAMES, indent=1),
    "python.txt": repr(dict(PAIRS)),
    "by_number.json": json.dumps(dict(PAIRS)),
    "by_name.json": json.dumps({name: n for n, name in PAIRS}),
    "config.json": json.dumps({"hidden_size": 8, "id2label": dict(PAIRS)}),
    "data.yaml": f"names: {json.dumps(NAMES)}",
    "numbered.txt": "".join(f"{n}: {name}\n" for n, name in PAIRS),
    "from_one.txt": "".join(f"{n + 1} {name}\n" for n, name in PAIRS),
    "table.csv": "Classes\nindex,mid,display_name\n" + "".join(f'{n},/m/{n},"{name}"\n' for n, name in PAIRS),
    "quoted.csv": "".join(f'"{n} {name}"\n' for n, name in PAIRS),
    "pasted.txt": "\n".join(["```text", *NAMES, "```"]),
    "excel.csv": "\n".join(["sep=;", *NAMES]),
    "header.txt": "\n".join(["name", *NAMES]),
}


@pytest.fixture
def t(tmp_path):
    return tiny.make(tmp_path, count=10, noise=0)


@pytest.mark.parametrize("name", FORMS)
def test_every_form_names_the_same_classes(t, name):
    (t.folder / name).write_text(FORMS[name])
    records = bittrue.predict(t.model, t.x, classes=t.folder / name).records
    assert [record["name"] for record in records] == NAMES


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('["ant", "bee"', "not valid JSON"),
        ('{"0": "ant", "2": "bee"}', "no class has the number 1"),
        ("0 ant\n1 bee\n1 cat\n3 dog", "no class has the number 2"),
        ("2 cat\n*1 bee\n0 ant\n3 dog", r"'\*1 bee' is not a number and a name"),
        ('[{"name": "ant"}]', "no list of names"),
        ("index,name\n", "names no class"),
    ],
)
def test_a_file_that_does_not_give_their_order_is_refused(t, text, cause):
    (t.folder / "c.txt").write_text(text)
    with pytest.raises(BittrueError, match=cause):
        bittrue.predict(t.model, t.x, classes=t.folder / "c.txt")


def test_a_table_gives_labels_by_name_also_if_it_has_other_rows(t):
    rows = [f"{n}.0,{n}" for n in range(9, -1, -1)]
    score = lambda: bittrue.evaluate(  # noqa: E731
        t.model, t.folder / "images", labels=t.folder / "l.csv", preprocess=t.recipe
    )
    (t.folder / "l.csv").write_text("\n".join(["id,label", "77,1", *rows]))
    assert score().value == 1
    (t.folder / "l.csv").write_text("\n".join(["id,label", "77,1", *rows[1:]]))
    with pytest.raises(BittrueError, match="the column 'id' lacks 9"):
        score()


@pytest.mark.parametrize("stem", ["", "c"])
def test_numbered_folders_that_sort_in_two_ways_need_the_classes(t, stem):
    model = tiny.classifier(t.folder / "12.onnx", t.weights[:, [*range(10), 0, 1]] * ([1] * 10 + [0] * 2))
    for n in range(12):
        (t.folder / f"val/{stem}{n}").mkdir(parents=True)
        Image.fromarray(t.pixels[n % 10]).save(t.folder / f"val/{stem}{n}/a.png")
    with pytest.raises(BittrueError, match=rf"sorted as text \({stem}0, {stem}1, {stem}10.*Give --classes"):
        bittrue.evaluate(model, t.folder / "val", preprocess=t.recipe)
    (t.folder / "c.txt").write_text("\n".join(f"{stem}{n}" for n in range(12)))
    result = bittrue.evaluate(model, t.folder / "val", preprocess=t.recipe, classes=t.folder / "c.txt")
    assert result.value == 10 / 12


@pytest.mark.parametrize("names", [["background", *NAMES], NAMES[1:]])
@pytest.mark.parametrize("form", [json.dumps, "\n".join])
def test_predict_refuses_a_list_of_another_length(t, names, form):
    (t.folder / "c.txt").write_text(form(names))
    with pytest.raises(BittrueError, match=f"has {len(names)} classes, but the model has 10"):
        bittrue.predict(t.model, t.x, classes=t.folder / "c.txt")


def test_a_table_of_numbers_alone_names_no_class(t):
    (t.folder / "c.csv").write_text("\n".join(["id", *map(str, range(10))]))
    with pytest.raises(BittrueError, match="the only column is 'id'"):
        bittrue.compile(t.model, classes=t.folder / "c.csv")
