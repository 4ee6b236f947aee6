"""No command writes over anything that it reads, and a write that fails names its file."""

import os
import resource
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
import tiny
from PIL import Image
from tiny import cli

import bittrue
from bittrue import BittrueError
from bittrue.core.files import writing

SCRIPT = "import numpy\ndef f(image):\n    return numpy.float32(image).transpose(2, 0, 1)\n"
READING = "list.txt --preprocess recipe.toml --limit 4"


@pytest.fixture
def t(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    made = tiny.make(tmp_path, count=6)
    for name, weights in [("ext.onnx", "ext.data"), ("ext.model", "ext.xml"), ("d.onnx", "d.btm")]:
        onnx.save(onnx.load(made.model), name, "protobuf", save_as_external_data=True, location=weights)
    Path("pre.py").write_text(SCRIPT)
    Path("classes.txt").write_text("\n".join("abcdefghij"))
    Path("all.toml").write_text('[[model]]\npath = "ext.onnx"\ncalib = "list.txt"\npreprocess = "pre.py:f"')
    Path("soft").symlink_to("ext.data")
    Path("hard").hardlink_to("model.onnx")
    Path("here").symlink_to(".")
    return made


def contents():
    return {
        path: path.read_bytes() for path in [*Path().iterdir(), *Path("images").iterdir()] if path.is_file()
    }


@pytest.mark.parametrize(
    "command",
    [
        *(f"compile ext.onnx -o {name}" for name in ("ext.data", "soft", "here/ext.data")),
        *(f"compile all.toml -o {name}" for name in ("ext.onnx", "ext.data", "pre.py", "images/5.png")),
        "compile model.onnx -o hard",
        "compile ext.model -o ext.xml",
        "compile model.onnx --preprocess pre.py:f -o pre.py",
        "quantize ext.onnx --precision bf16 -o ext.data",
        f"quantize model.onnx --calib {READING} -o images/5.png",
        "deploy d.onnx --eval data.npz -o .",
        *(f"run ext.onnx --input {READING} -o {name}" for name in ("ext.data", "list.txt", "recipe.toml")),
        "run model.onnx --input images --limit 1 --preprocess pre.py:f -o images/5.png",
        "run model.onnx --input images --preprocess pre.py:f -o pre.py",
        "verify ext.model --engine onnxruntime --input data.npz --reference data.npz --junit ext.xml",
        f"eval model.onnx {READING} --baseline ext.onnx --predictions ext.data",
        f"eval model.onnx {READING} --classes classes.txt --predictions classes.txt",
        f"eval model.onnx {READING} --baseline hard.onnx --baseline-preprocess pre.py:f --predictions pre.py",
    ],
)
def test_an_input_is_never_overwritten(t, command):
    Path("hard.onnx").hardlink_to("model.onnx")
    before = contents()
    assert "Choose another name for the output" in cli(*command.split(), status=2).stderr
    assert contents() == before


def test_nor_by_saving_a_result(t):
    comparison = bittrue.compare("data.npz", "data.npz")
    for save, path in [
        (bittrue.run("ext.onnx", "data.npz").save, "ext.data"),
        (bittrue.compile(bittrue.quantize("ext.onnx", precision="bf16")).save, "ext.data"),
        (lambda path: bittrue.write_report(bittrue.evaluate("model.onnx", "data.npz"), path), "data.npz"),
        (lambda path: bittrue.write_report(comparison, path), "data.npz"),
        (lambda path: bittrue.write_junit(comparison, path), "data.npz"),
    ]:
        with pytest.raises(BittrueError, match="Choose another name"):
            save(path)


@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
def test_predict_replaces_only_what_it_wrote(t, name):
    Image.fromarray(t.pixels[0]).save(name)
    command = ("predict", "model.onnx", name, "--preprocess", "recipe.toml", "-o")
    cli(*command, "out")
    cli(*command, "out")
    for file, content in [("predictions.json", b'[{"image_id": 1}]'), (name, Path(name).read_bytes())]:
        Path("out", file).write_bytes(content)
        assert f"{file} exists, and `predict` did not write it" in cli(*command, "out", status=2).stderr
        assert Path("out", file).read_bytes() == content


def test_embed_replaces_only_what_it_wrote(t):
    artifact = bittrue.compile("model.onnx")
    for _ in range(2):
        bittrue.embed(artifact, "src", name="net", target="host")
    Path("src/net.c").write_text("int mine;")
    with pytest.raises(BittrueError, match=r"net\.c exists, and `embed` did not write"):
        bittrue.embed(artifact, "src", name="net", target="host")
    assert Path("src/net.c").read_text() == "int mine;"


def test_threads_can_save_one_path(t):
    result = bittrue.run("model.onnx", "data.npz")

    def save_and_read(_):
        result.save("out/r.npz")
        with np.load("out/r.npz") as saved:
            return np.array_equal(saved["scores"], result.tensors["scores"])

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(save_and_read, range(100)))
    assert [path.name for path in Path("out").iterdir()] == ["r.npz"]


def test_the_longest_names_can_be_written(t):
    assert Path(bittrue.compile("model.onnx").save("m" * 251 + ".btm")).stat().st_size
    for suffix in ("bmp", "png"):
        Image.fromarray(t.pixels[0]).save(f"images/{'é' * 125}.{suffix}")
    bittrue.predict("model.onnx", "images", "out", preprocess="recipe.toml")
    assert len(list(Path("out").glob("*.png"))) == 8


@pytest.mark.parametrize(("number", "left"), [(signal.SIGTERM, 0), (signal.SIGKILL, 1)])
def test_what_a_killed_command_leaves_is_gone_after_the_next(t, number, left):
    Path("kill.py").write_text(
        "import glob, os, threading, time\nonce = threading.Lock()\n"
        + SCRIPT.replace(
            "    return",
            "    time.sleep(0.01)\n"
            "    if glob.glob('out/.*/*/3.png') and once.acquire(blocking=False):\n"
            f"        os.kill(os.getpid(), {int(number)})\n"
            "    return",
        )
    )
    Path("many.txt").write_text("".join(f"images/{n}.png\n" for n in range(300)))
    for n in range(6, 300):
        Path(f"images/{n}.png").hardlink_to("images/0.png")
    words = "-m bittrue.cli predict model.onnx many.txt --preprocess kill.py:f -o out"
    assert subprocess.run([sys.executable, *words.split()]).returncode in (-number, 128 + number)
    assert len(list(Path("out").iterdir())) == left
    bittrue.predict("model.onnx", "images/0.png", "out", preprocess="recipe.toml")
    assert sorted(path.name for path in Path("out").iterdir()) == ["0.png", "predictions.json"]


def test_a_pipe_is_not_replaced_by_a_file(t):
    os.mkfifo("pipe")
    assert "Name a file" in cli("compile", "model.onnx", "-o", "pipe", status=2).stderr
    assert stat.S_ISFIFO(Path("pipe").stat().st_mode)


def test_resuming_sees_a_change_in_external_weights(t):
    command = ("eval", "ext.onnx", "data.npz", "--predictions", "p.csv", "--resume")
    cli(*command)
    Path("ext.data").write_bytes(bytes(Path("ext.data").stat().st_size))
    assert "another model" in cli(*command, status=2).stderr


@pytest.mark.parametrize(
    "command",
    [
        "compile model.onnx -o out",
        "run model.onnx --input data.npz -o out",
        "export model.onnx --input data.npz -o out",
        "eval model.onnx data.npz --predictions out",
        "eval model.onnx data.npz --report out",
        "compare data.npz data.npz --junit out",
    ],
)
def test_a_write_that_runs_out_of_room_names_its_file(t, command):
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200, limits[1]))
    try:
        message = cli(*command.split(), status=2).stderr
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert "error: cannot write out: File too large" in message
    assert not list(Path().glob(".partial*")) and Path("out").exists() == ("predictions" in command)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs Linux's /dev/full")
def test_a_full_disk_is_called_that():
    with (
        pytest.raises(BittrueError, match=r"cannot write out: No space left.*Free some space"),
        writing("out"),
    ):
        Path("/dev/full").write_bytes(b"x")
    command = [sys.executable, "-m", "bittrue.cli", "compare", *[tiny.EXAMPLE / "test.npz"] * 2, "--json"]
    with Path("/dev/full").open("w") as full:
        result = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert result.returncode == 2
    assert (
        result.stderr
        == "error: cannot write to standard output: No space left on device. Send it elsewhere.\n"
    )
