"""Every command in the manual runs, the tutorial prints what it shows, and every link leads somewhere."""

import dataclasses
import importlib.util
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import boards
import numpy as np
import pytest
import scenes
import sentences
import tiny

import bittrue
from bittrue.api.manifest import read_manifest
from bittrue.data.task_keys import TaskKeys
from bittrue.targets.profile import TABLES, Profile
from docs import reference

ROOT = Path(__file__).parents[2]
PAGES = sorted(path for pattern in ("*.md", "docs/**/*.md", "examples/*/*.md") for path in ROOT.glob(pattern))
_, *_SECTIONS = (ROOT / "tests/compatibility/released_examples.md").read_text().split("\n## ")
RELEASED = dict(section.split("\n", 1) for section in _SECTIONS)
TUTORIAL = ROOT / "docs/tutorial.md"
UNOPTIMIZED = {"CMAKE_BUILD_TYPE": "None", "CFLAGS": "-DBT_UNSPECIALIZED"}  # builds quickly
BOARD = re.compile(r"\b(ssh|scp|adb)\b")
# CI runs the first three itself, and tests/examples the workflows. The others take minutes on real models.
ELSEWHERE = re.compile(
    r"make |pip install |\.ci/|(python|sh) (benchmarks|tests|examples/(search|workflows))/|runtime/fuzz/|hf "
)
# What a command needs that a machine may lack.
NEEDS = {
    **dict.fromkeys(("--max-flash", "arm-none-eabi", "qemu-system"), boards.PRESENT),
    "arm64": shutil.which("aarch64-linux-gnu-gcc") and shutil.which("qemu-aarch64"),
    "pkg-config": shutil.which("pkg-config"),
    "paddlelite": (ROOT / "build/vendors/model.nb").exists(),
    "qnn/bin": (ROOT / "build/vendors/qnn").exists(),
}


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text())


def commands(page):
    lines = (line for block in blocks(page, "sh") for line in block.replace("\\\n", "").splitlines())
    return [line for line in lines if not line.startswith("#")]


def words_for_this_process(command):
    """The arguments of a plain `bittrue` command. The first of each kind is left to show that it starts."""
    program, *words = shlex.split(command, comments=True)
    if program != "bittrue" or re.search(r"[|&;<>$*~]", command):
        return None
    alike = (other for page in PAGES for other in commands(page) if other.split()[:2] == [program, words[0]])
    return None if command == next(other for other in alike if not BOARD.search(other)) else words


def named(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """What the docs' commands take for granted, made from the example."""
    folder, example = tmp_path_factory.mktemp("docs"), ROOT / "examples/fashion_mnist"
    for name in ("examples", "runtime"):
        (folder / name).symlink_to(ROOT / name)
    for name in ("model.onnx", "recipe.toml", "calib"):
        (folder / name).symlink_to(example / name)
    (folder / "model.tflite").write_bytes((ROOT / "examples/tflite/model.tflite").read_bytes())
    for name in ("model.nb", "paddlelite", "qnn"):
        (folder / name).symlink_to(ROOT / "build/vendors" / name)
    model, recipe = example / "model.onnx", example / "recipe.toml"
    bittrue.compile(model, example / "calib", preprocess=recipe, effort="fast").save(folder / "model.btm")
    pair = [bittrue.compile(model, name=name).select() for name in ("first", "second")]
    bittrue.Artifact(pair).save(folder / "pair.btm")

    (scores,) = bittrue.run(model, example / "calib", preprocess=recipe).tensors.values()
    images = sorted((example / "calib").iterdir())
    (folder / "val.txt").write_text("".join(map("calib/{0.name} {1}\n".format, images, scores.argmax(1))))
    bittrue.export(model, folder / "val.txt", folder / "val", preprocess=recipe)
    shutil.copy(folder / "val/labels.txt", folder)
    shutil.copy(folder / "val/00000.bin", folder / "in.bin")
    np.save(folder / "x.npy", np.fromfile(folder / "in.bin", np.float32).reshape(1, 1, 28, 28))
    (folder / "outputs").mkdir()
    for index, row in enumerate(scores):
        np.rint(row * 4).astype(np.int8).tofile(folder / f"outputs/{index:05d}.bin")
    (shop := scenes.make(folder / "shop")).detector.rename(folder / "yolo.onnx")
    for task, model, labels in ("pose", "pose.onnx", "poses"), ("segment", "seg.onnx", "outlines"):
        scenes.ultralytics(folder / model, task)
        scenes.as_ultralytics(shop, task).parent.rename(folder / labels)
    sentences.as_on_a_hub(folder / "minilm")
    texts = sentences.sentences(24, 0)
    (folder / "sentences.txt").write_text("\n".join(texts))
    (folder / "pairs.csv").write_text("".join(f"{texts[n]},{texts[n + 1]},{n % 5}\n" for n in range(20)))
    return folder


@named([page for page in PAGES if page != TUTORIAL and (commands(page) or blocks(page, "python"))])
def test_commands_run(page, files, tmp_path, shell_environment, monkeypatch):
    folder, lacking = shutil.copytree(files, tmp_path / "work", symlinks=True), set()
    quick = shell_environment | UNOPTIMIZED
    options = {"cwd": folder, "env": quick, "capture_output": True, "text": True}
    monkeypatch.chdir(folder)
    monkeypatch.setenv("PATH", quick["PATH"])
    for command in commands(page):
        missing = {word for word, present in NEEDS.items() if word in command and not present}
        lacking |= missing
        if missing or BOARD.search(command) or ELSEWHERE.match(command):
            continue
        if words := words_for_this_process(command):
            tiny.cli(*words)
        else:
            result = subprocess.run(["bash", "-ec", command], **options)
            assert result.returncode == 0, f"{command}\n{result.stdout}{result.stderr}"
    for code in blocks(page, "python"):
        if "import torch" in code and not importlib.util.find_spec("torch"):
            pytest.skip("needs PyTorch: .ci/pytorch runs it")
        result = subprocess.run([sys.executable, "-c", code], **options)
        assert result.returncode == 0, f"{code}\n{result.stderr}"
    if lacking:
        pytest.skip(f"ran all but the commands that need {', '.join(sorted(lacking))}")


def shows(printed, excerpt):
    """Whether a line has the excerpt's words. `…` is any text, and a decimal may be a little off."""
    parts = re.split(r"(\d+\.\d+)", " ".join(excerpt.split()))
    pattern = r"(\d+\.\d+)".join(re.escape(text).replace("…", ".*") for text in parts[::2])
    found = re.fullmatch(pattern, " ".join(printed.split()))
    return found and [*map(float, found.groups())] == pytest.approx([*map(float, parts[1::2])], 0.01, 0.2)


def test_the_tutorial_prints_what_it_shows(tmp_path, shell_environment):
    for name in ("examples", "runtime"):
        (tmp_path / name).symlink_to(ROOT / name)
    (program,) = blocks(TUTORIAL, "c")
    (tmp_path / "classify.c").write_text(program)
    steps = re.findall(r"```sh\n([^`]*)```\n\n```text\n([^`]*)```", TUTORIAL.read_text("utf-8"))
    assert ["pip install .\n", *(script for script, _ in steps)] == blocks(TUTORIAL, "sh")
    options = {"cwd": tmp_path, "env": shell_environment | UNOPTIMIZED, "capture_output": True, "text": True}
    for script, expected in steps:
        result = subprocess.run(["bash", "-ec", script], **options)
        assert result.returncode == 0, f"{script}\n{result.stdout}{result.stderr}"
        lines = iter(result.stdout.splitlines())  # so they must come in order
        for excerpt in expected.splitlines():
            assert any(shows(line, excerpt) for line in lines), f"{excerpt}\nis not in\n{result.stdout}"

    # The C program's answer is Python's, to the last digit.
    image = ROOT / "examples/fashion_mnist/calib/00.png"
    (best,) = bittrue.predict(tmp_path / "out/model.btm", image).records
    printed = subprocess.check_output(["./classify", "out/model.btm", "out/image/00000.bin"], cwd=tmp_path)
    assert printed.decode() == f"class {best['class']}, score {best['score']:.2f}\n"


@pytest.mark.slow
@pytest.mark.parametrize("name", RELEASED)
def test_the_released_examples_run(name, files, tmp_path, shell_environment, monkeypatch):
    (page := tmp_path / "page.md").write_text(RELEASED[name])
    test_commands_run(page, files, tmp_path, shell_environment, monkeypatch)


def test_the_references_are_current():
    stale = [path.name for path, text in reference.pages().items() if path.read_text("utf-8") != text]
    assert stale == [], "run `make format`"


def test_the_long_commands_exist():
    targets = re.search(r"\.PHONY: (.*)", (ROOT / "Makefile").read_text())[1].split()
    for command in filter(ELSEWHERE.match, (command for page in PAGES for command in commands(page))):
        program, *arguments = shlex.split(command, comments=True)
        if program == "make":
            assert set(arguments) <= set(targets), command
        elif program not in ("pip", "hf"):
            path = ROOT / (arguments[0] if program in ("python", "sh") else program)
            script = (path / "__main__.py" if path.is_dir() else path).read_text()
            assert all(flag in script for flag in arguments if flag.startswith("--")), command


@pytest.mark.parametrize(
    ("page", "read"),
    [
        ("reference/recipes.md", bittrue.Recipe.load),
        *((f"guides/{name}.md", bittrue.Recipe.load) for name in ("no-recipe", "pose", "masks")),
        ("reference/profiles.md", Profile.load),
        ("guides/compile.md", read_manifest),
    ],
)
def test_toml_examples_load(page, read, tmp_path):
    examples = blocks(ROOT / "docs" / page, "toml")
    assert examples
    for text in examples:
        (tmp_path / "example.toml").write_text(text)
        assert read(tmp_path / "example.toml")


@pytest.mark.parametrize(
    ("page", "tables"),
    [("recipes.md", [*bittrue.Recipe.__subclasses__(), TaskKeys]), ("profiles.md", TABLES.values())],
)
def test_each_key_has_its_row(page, tables):
    keys = {field.name for table in tables for field in dataclasses.fields(table) if field.compare}
    first_cells = re.findall(r"(?m)^\| (.*?) \|", (ROOT / "docs/reference" / page).read_text())
    assert keys - {*re.findall(r"`(\w+)`", " ".join(first_cells))} <= {"function", "task"}  # in the prose


def test_the_files_that_pages_name_exist():
    pattern = r"`((?:benchmarks|examples|runtime|src/bittrue|tests|\.ci)/[\w/.-]+)`"
    paths = {path for page in PAGES for path in re.findall(pattern, page.read_text())}
    assert paths and [path for path in paths if not (ROOT / path).exists()] == []


def test_the_pages_that_sources_name_exist():
    folders, suffixes = ("src", "runtime", "runner", "benchmarks"), (".py", ".c", ".h", ".toml")
    sources = [path for folder in folders for path in (ROOT / folder).rglob("*") if path.suffix in suffixes]
    texts = (path.read_text() for path in (*sources, ROOT / "pyproject.toml") if "kneron" not in path.name)
    pages = {page for text in texts for page in re.findall(r"docs/[\w/-]+\.md", text)}
    assert pages and [page for page in pages if not (ROOT / page).exists()] == []


@named(PAGES)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles], anchor
