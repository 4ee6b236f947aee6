"""Holds Windows (under Wine, on two threads) and WebAssembly (under Node) to the simulator's bytes.

    python tests/device/platforms.py              small artifacts with every operator, state and lengths
    python tests/device/platforms.py --real       ResNet-18, YOLOX-Nano and MiniLM
    python tests/device/platforms.py --browser    either of them in Chromium too, through the example page

It needs the builds that .ci/platforms leaves in build/platforms. Real models come from BITTRUE_SHARED, and
MiniLM from build/models.
"""

import base64
import functools
import hashlib
import http.server
import json
import os
import runpy
import shlex
import shutil
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import numpy as np

import bittrue

ROOT = Path(__file__).resolve().parents[2]
SHARED = Path(os.environ.get("BITTRUE_SHARED", ROOT.parent / "shared"))
BUILD = ROOT / "build" / "platforms"
WEB = BUILD / "wasm" / "web"
WINE = ["wine", str(BUILD / "windows" / "bittrue-run.exe")]
NODE = ["node", str(ROOT / "runtime" / "web" / "wasi.mjs"), str(BUILD / "wasm" / "bittrue-run.wasm")]
os.environ |= {"WINEPREFIX": str(BUILD / "wine"), "WINEDEBUG": "-all", "WINEDLLOVERRIDES": "mscoree,mshtml="}


def noise(runner, seed):
    random = np.random.default_rng(seed)
    return {port.name: random.normal(size=port.shape).astype(port.dtype) for port in runner.inputs}


def small():
    """Each artifact, with the feeds of a few runs."""
    sys.path.insert(0, str(ROOT / "tests"))
    from operators_together import everything

    texts = runpy.run_path(str(ROOT / "runtime" / "tests" / "artifacts.py"))
    wide, stream, plans = (texts["with_weights"](texts[name]) for name in ("WIDE", "STREAM", "PLANS"))
    samples = np.random.default_rng(0).normal(size=(2, 32, 48, 48)).astype(np.float32)
    artifacts = {
        "everything": everything(),
        "wide": bittrue.compile(wide, samples, effort="fast"),  # large enough for threads to share
        "stream": bittrue.compile(stream, state={"h_out": "h", "sum_out": "sum"}),
    }
    for name, artifact in artifacts.items():
        artifact.save(path := BUILD / f"{name}.btm")
        yield path, [noise(bittrue.Runner(path), seed) for seed in range(2)]
    bittrue.compile(plans, dims={"n": [2, 4, 9]}).save(path := BUILD / "plans.btm")
    yield path, [{"ids": np.arange(2 * n, dtype=np.int32).reshape(2, n) % 5} for n in (9, 2)]


def real():
    given, made, data = SHARED / "models", ROOT / "build" / "models", SHARED / "data"
    if not (made / "resnet18.onnx").exists():
        subprocess.run([sys.executable, SHARED / "tools" / "build_models.py", made], check=True)
    for model, recipe, source, dims in (
        (made / "resnet18.onnx", given / "resnet18.toml", data / "imagenet/calib", None),
        (given / "yolox_nano.onnx", given / "yolox_nano.toml", data / "coco/calib", None),
        (
            made / "minilm.onnx",
            made / "minilm.tokenizer.json",
            data / "text/stsb_calib.csv",
            {"sequence_length": 64},
        ),
    ):
        if not (path := BUILD / f"{model.stem}.btm").exists():
            bittrue.compile(model, source, preprocess=recipe, dims=dims, effort="fast", limit=8).save(path)
        runner = bittrue.Runner(path)
        if dims:
            yield (
                path,
                [
                    bittrue.tokenize(text * 6, runner)
                    for text in ("A man plays the flute. ", "It is raining again. Why? ")
                ],
            )
        else:
            (port,), images = runner.inputs, sorted(source.glob("*.[jJ]*"))[-2:]
            yield path, [{port.name: bittrue.preprocess(image, runner)} for image in images]


def results(path, runs, **options):
    with bittrue.Runner(path, **options) as runner:
        found = [runner.run(feeds, raw=bool(runner.tensors), trim=False) for feeds in runs]
        return runner.isa, [{name: x.tobytes() for name, x in each.items()} for each in found]


def check_tensors(path, runs):
    _, expected = results(path, runs, engine="simulator", all_tensors=True)
    fastest = bittrue.Runner(path).isa
    for name, command, threads, isas in (
        ("Windows", WINE, 2, (fastest, "avx2", "portable")),
        ("WebAssembly", NODE, 1, ("simd128",)),
    ):
        for asked, isa in zip((None, *isas[1:]), isas, strict=True):
            found = results(path, runs, via=shlex.join(command), threads=threads, isa=asked, all_tensors=True)
            assert found == (isa, expected), f"{path.stem} differs on {name} with {isa}"
            print(f"PASS {path.stem} on {name} with {isa}: {len(expected[0])} tensors", flush=True)


def check_loader(cases, folder):
    def encoded(tensors):
        return {name: base64.b64encode(bytes(x)).decode() for name, x in tensors.items()}

    def run(ports, feeds, outputs):
        axes = (pair for port in ports for pair in zip(port.axes, feeds[port.name].shape, strict=False))
        sizes = {name: size for name, size in axes if name}
        return {
            "sizes": sizes,
            "inputs": encoded({n: x.tobytes() for n, x in feeds.items()}),
            "outputs": encoded(outputs),
        }

    listed = []
    for path, runs in cases:
        ports, (_, expected) = bittrue.Runner(path).inputs, results(path, runs)
        listed.append(
            {"path": str(path), "runs": [run(ports, *pair) for pair in zip(runs, expected, strict=True)]}
        )
    (folder / "cases.json").write_text(json.dumps(listed))
    subprocess.run(["node", ROOT / "runtime/tests/loader.mjs", WEB, folder / "cases.json"], check=True)
    print("PASS the JavaScript loader")


def check_files(command, folder):
    """Names that no code page has, a file that is replaced, an input that is not, and a folder of samples."""
    image = np.load(ROOT / "tests/compatibility/v1/image.npy")
    expected = np.load(ROOT / "tests/compatibility/v1/int8.npz")["scores"].tobytes()
    shutil.copy(ROOT / "tests/compatibility/v1/int8.btm", folder / "模型.btm")
    image.tofile(folder / "ввод")
    (folder / "out").write_text("old")

    def run(*arguments):
        options = {"cwd": folder, "env": os.environ | {"LC_ALL": "C.UTF-8"}, "stdin": subprocess.DEVNULL}
        return subprocess.run([*command, *arguments], capture_output=True, **options)

    assert run("模型.btm", "-i", "ввод", "-o", "scores=out").returncode == 0
    assert (folder / "out").read_bytes() == expected
    refused = run("模型.btm", "-i", "ввод", "-o", "scores=new", "-o", "best=./ввод")
    assert refused.returncode == 2 and "./ввод is also an input".encode() in refused.stderr
    assert not list(folder.glob("new*"))

    bittrue.compile(ROOT / "examples/fashion_mnist/model.onnx").save(folder / "demo.btm")
    (folder / "val").mkdir(exist_ok=True)
    for name in ("0.bin", "1.bin", "Thumbs.db"):
        (folder / "val" / name).write_bytes(bytes(4 * 28 * 28 + 4))
    assert b" of 2;" in run("demo.btm", "--eval", "val").stdout
    print(f"PASS files under {command[0]}")


def check_browser(cases, folder):
    from playwright.sync_api import sync_playwright

    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=WEB)
    with (
        http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server,
        sync_playwright() as playwright,
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        for path, (feeds, *_) in cases:
            page.goto(f"http://127.0.0.1:{server.server_port}/")
            page.set_input_files("#artifact", path)
            page.get_by_text("with the simd128 kernels").wait_for()
            for index, port in enumerate(bittrue.Runner(path).inputs):
                ends = np.subtract(port.shape, feeds[port.name].shape)  # the page takes the greatest size
                feeds = feeds | {port.name: np.pad(feeds[port.name], [(0, end) for end in ends])}
                feeds[port.name].tofile(folder / str(index))
                page.locator("#inputs input").nth(index).set_input_files(folder / str(index))
            page.click("#run")
            shown = page.get_by_text("Ran in").inner_text()
            _, (expected,) = results(path, [feeds], engine="simulator")
            assert all(hashlib.sha256(x).hexdigest() in shown for x in expected.values()), shown
            print(f"PASS {path.stem} in Chromium")
        server.shutdown()


if __name__ == "__main__":
    os.environ.setdefault("BITTRUE_DEVICE_TIMEOUT", "600")
    cases = list(real() if "--real" in sys.argv else small())
    for case in cases:
        check_tensors(*case)
    with tempfile.TemporaryDirectory() as scratch:
        check_loader(cases, Path(scratch))
        for command in (WINE, NODE):
            check_files(command, Path(scratch))
        if "--browser" in sys.argv:
            check_browser(cases, Path(scratch))
