"""Every form of DATA gives the same tensors and labels, or a message that names the fault."""

import shutil
import zipfile

import numpy as np
import pytest
import tiny

import bittrue
from bittrue import BittrueError, TensorInfo
from bittrue.data import arrays, open_dataset
from bittrue.inference import batches

INPUTS = [TensorInfo("x", (1, 3, 8, 8), np.dtype("float32"))]
NAMES = ["zebra", "sea lion", "ant", "owl", "yak", "bee", "cat", "dog", "elk", "fox"]
SYNSETS = [f"n0144{number:04}" for number in range(10)]


@pytest.fixture
def t(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tiny.make(tmp_path)


def write(t, name, lines):
    (t.folder / name).write_text("".join(f"{line}\n" for line in lines))
    return name


def raw_files(t, template, x=None, labelled=False):
    (t.folder / "raw").mkdir()
    for index, sample in enumerate(t.x if x is None else x):
        label = np.int32(t.labels[index]).tobytes() if labelled else b""
        (t.folder / "raw" / (template % index)).write_bytes(sample.tobytes() + label)
    return "raw"


def class_folders(t, names):
    for index, label in enumerate(t.labels):
        (folder := t.folder / "classes" / str(names[label])).mkdir(parents=True, exist_ok=True)
        shutil.copy(f"images/{index}.png", folder)
    return "classes"


def saved(function, name, *args, **kwargs):
    function(name, *args, **kwargs)
    return name


def synset_words(t):
    return write(t, "words.txt", [f"{s} {n}, Animal {n}" for s, n in zip(SYNSETS, NAMES, strict=True)])


def named_list(t, names):
    return write(t, "named.txt", [f"images/{i}.png {names[label]}" for i, label in enumerate(t.labels)])


LABELS = {"labels": "labels.txt"}
FORMS = {
    "list": lambda t: ("list.txt", {}),
    "folder": lambda t: ("images", LABELS),
    "folder, labels by file name": lambda t: (
        "images",
        {"labels": write(t, "by.txt", reversed(t.list.read_text().splitlines()))},
    ),
    "folder, labels by id": lambda t: (
        "images",
        {"labels": write(t, "ids.csv", ["id;Label", *(f"{i};{t.labels[i]}" for i in range(29, -1, -1))])},
    ),
    "numbered folders": lambda t: (class_folders(t, range(10)), {}),
    "synset folders": lambda t: (class_folders(t, SYNSETS), {}),
    "named folders": lambda t: (class_folders(t, NAMES), {"classes": write(t, "names.txt", NAMES)}),
    "named folders, names as labels": lambda t: (class_folders(t, NAMES), {"labels": synset_words(t)}),
    "names in a list": lambda t: (named_list(t, [n.upper() for n in NAMES]), {"classes": synset_words(t)}),
    "synsets in a list": lambda t: (named_list(t, SYNSETS), {}),
    "npz": lambda t: ("data.npz", {}),
    "compressed npz, lone array": lambda t: (saved(np.savez_compressed, "c.npz", t.x, labels=t.labels), {}),
    "one-hot labels": lambda t: (saved(np.savez, "h.npz", x=t.x, labels=np.eye(10)[t.labels]), {}),
    "npy": lambda t: (saved(np.save, "x.npy", t.x), {"labels": saved(np.save, "y.npy", t.labels)}),
    "npy, doubles in Fortran order": lambda t: (
        saved(np.save, "x.npy", np.asfortranarray(t.x, ">f8")),
        LABELS,
    ),
    "npy with a batch axis": lambda t: (saved(np.save, "x.npy", t.x[:, None]), LABELS),
    "npy of pixels": lambda t: (saved(np.save, "x.npy", t.pixels), LABELS),
    "npy, channels last": lambda t: (
        saved(np.save, "x.npy", t.x.transpose(0, 2, 3, 1)),
        LABELS | {"channels_last": True},
    ),
    "raw with a trailing label": lambda t: (raw_files(t, "%d", labelled=True), {}),
    "raw pattern": lambda t: (raw_files(t, "%05d.bin") + "/%05d.bin", LABELS),
    "raw, channels last": lambda t: (
        raw_files(t, "%d.raw", t.x.transpose(0, 2, 3, 1)),
        LABELS | {"channels_last": True},
    ),
    "labels from 1": lambda t: (
        "images",
        {"labels": write(t, "one.txt", t.labels + 1), "label_offset": -1},
    ),
    "memory": lambda t: (list(t.x), {"labels": t.labels}),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_samples_and_score(t, form):
    data, options = FORMS[form](t)
    result = bittrue.evaluate(t.model, data, preprocess=t.recipe, diagnose=False, **options)
    assert 0.3 < result.top1 == t.top1 < 1
    found = sorted((result.dataset[p.row].feeds["x"].tobytes(), p.label) for p in result.predictions)
    assert found == sorted((x.tobytes(), label) for x, label in zip(t.x, t.labels, strict=True))


@pytest.mark.parametrize(
    "text",
    [
        "a b/1, 2.png 3\nc.png 4",
        "a b/1, 2.png,3\nc.png,4,\n",
        '"a b/1, 2.png";"3"\n;\n"c.png";"4"\n',
        "a b\\1, 2.png\t3.0\n\n\nc.png \t 04\n",
        "\ufeffpath,label\r\na b/1, 2.png,3\r\nc.png,4\r\n",
        "Validation set, made 01/02/2024\n\nFile Class\n# a comment\na b/1, 2.png 3\nc.png 4\n",
        ',Label,Filename,note\n0,3,"a b/1, 2.png",x\n1,4,c.png,\n',
    ],
)
def test_list_files_as_people_save_them(tmp_path, text):
    (tmp_path / "list.txt").write_bytes(text.encode())
    entries = open_dataset(tmp_path / "list.txt", INPUTS, check=False).entries
    assert [(e.path, e.label) for e in entries] == [(f"{tmp_path}/a b/1, 2.png", 3), (f"{tmp_path}/c.png", 4)]


@pytest.mark.parametrize(
    "text",
    [
        "3\n4",
        "\ufefflabel\r\n3\r\n\r\n4\r\n",
        'My labels\n"3",\n4.0\n',
        "3.0e+00\n4E+00",
        "note,label\na,3\nb,4",
    ],
)
def test_label_files_as_people_save_them(tmp_path, text):
    (tmp_path / "labels.txt").write_bytes(text.encode())
    dataset = open_dataset(np.zeros((2, 3, 8, 8)), INPUTS, labels=tmp_path / "labels.txt")
    assert [sample.label for sample in dataset] == [3, 4]


def changed_line(t, number, text):
    lines = t.list.read_text().splitlines()
    lines[number - 1] = text
    return write(t, "bad.txt", lines), {}


def changed_file(t, data, path, content):
    (t.folder / path).unlink() if content is None else (t.folder / path).write_bytes(content)
    return data, LABELS


FAULTS = {
    r"bad.txt line 3: label 'x' is not a whole": lambda t: changed_line(t, 3, "images/2.png x"),
    r"bad.txt line 3: label '2.5'": lambda t: changed_line(t, 3, "images/2.png 2.5"),
    r"bad.txt line 3\) has no label": lambda t: changed_line(t, 3, "images/2.png"),
    r"0.pn \(bad.txt line 1\): No such file": lambda t: changed_line(t, 1, "images/0.pn 0"),
    r"one.txt line 10: label 10 is outside .*\n.*--label-offset -1": lambda t: (
        "images",
        {"labels": write(t, "one.txt", t.labels + 1)},
    ),
    "29 labels for 30 samples": lambda t: ("images", {"labels": write(t, "few.txt", t.labels[1:])}),
    "31 labels for 30 samples": lambda t: ("images", {"labels": write(t, "l", [0, *t.labels]), "limit": 9}),
    "l line 1: label 'n/a'": lambda t: ("images", {"labels": write(t, "l", ["n/a", *t.labels[1:]])}),
    "images has no labels": lambda t: ("images", {}),
    "give --classes": lambda t: (named_list(t, NAMES), {}),
    "has 5 classes, but the model has 10": lambda t: (class_folders(t, NAMES[:5] * 2), {}),
    r"names classes \[0, 1\]": lambda t: (
        named_list(t, ["crane"] * 10),
        {"classes": write(t, "c", ["crane"] * 2)},
    ),
    "raw/7 .*No such file": lambda t: changed_file(t, raw_files(t, "%d"), "raw/7", None),
    "07.bin .*No such file": lambda t: changed_file(
        t, raw_files(t, "%02d.bin") + "/%02d.bin", "raw/07.bin", None
    ),
    "raw/7 .*767 bytes.*768": lambda t: changed_file(t, raw_files(t, "%d"), "raw/7", bytes(767)),
    "7.png .*not an image": lambda t: changed_file(t, "images", "images/7.png", b""),
    "8.png .*damaged": lambda t: changed_file(
        t, "images", "images/8.png", (t.folder / "images/8.png").read_bytes()[:100]
    ),
    "data.npz: not a readable": lambda t: changed_file(t, "data.npz", "data.npz", t.npz.read_bytes()[:-99]),
    "Bad CRC": lambda t: changed_file(
        t, "data.npz", "data.npz", t.npz.read_bytes().replace(t.x[9].tobytes(), bytes(768))
    ),
    "pickled": lambda t: (saved(np.save, "o.npy", np.array([{}])), {}),
    "--channels-last": lambda t: (saved(np.save, "x.npy", t.x.transpose(0, 2, 3, 1)), LABELS),
    r"holds \['a', 'b'\]": lambda t: (saved(np.savez, "x.npz", a=t.x, b=t.x), LABELS),
    "int32 values": lambda t: (t.x.astype(np.int32), LABELS),
    "one or more": lambda t: (t.x[:0], {}),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_named(t, message):
    data, options = FAULTS[message](t)
    with pytest.raises(BittrueError, match=message):
        bittrue.evaluate(t.model, data, preprocess=t.recipe, **options)


def test_an_archive_that_would_unpack_past_the_limit_is_refused_unread(tmp_path):
    with zipfile.ZipFile(tmp_path / "big.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", b"")
        archive.getinfo("x.npy").file_size = arrays.MAX_UNPACKED_BYTES + 1
    with pytest.raises(BittrueError, match="the limit is 2,147,483,648"):
        open_dataset(tmp_path / "big.npz", INPUTS)


def test_batches_keep_the_order_and_repeat_the_last_sample():
    inputs = [TensorInfo("a", (2, 3), np.dtype("float32")), TensorInfo("b", (2,), np.dtype("int32"))]
    dataset = open_dataset({"a": np.zeros((3, 3)), "b": np.arange(3)}, inputs)
    assert [batch.feeds["b"].tolist() for batch in batches(dataset)] == [[0, 1], [2, 2]]


@pytest.mark.parametrize(
    ("shape", "stored", "count"),
    [((3, 4), (5, 3, 4), 5), ((3, 4), (3, 4), 1), ((), (4,), 4), ((1, 6), (6,), 1)],
)
def test_inputs_without_a_batch_axis(shape, stored, count):
    inputs = [TensorInfo("x", shape, np.dtype("float32"))]
    x = np.random.default_rng(0).random(stored, np.float32)
    fed = [batch.feeds["x"] for batch in batches(open_dataset(x, inputs))]
    assert np.array_equal(fed, x.reshape(count, *shape))
