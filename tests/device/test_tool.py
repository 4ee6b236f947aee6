"""bittrue-run and the C example, against the simulator."""

import os
import platform
import shutil
import subprocess

import numpy as np
import pytest

import bittrue
from bittrue.engines import Runner

IMAGE = np.random.default_rng(3).normal(size=(1, 3, 11, 10)).astype(np.float32)


@pytest.fixture(autouse=True)
def files(artifacts, tmp_path):
    IMAGE.tofile(tmp_path / "in.bin")
    shutil.copy(artifacts / "int8.btm", tmp_path / "zoo.btm")


def test_outputs_go_by_name_or_in_order(tool, tmp_path):
    expected = Runner(tmp_path / "zoo.btm", "simulator").run({"image": IMAGE})
    tool(
        "zoo.btm",
        "--input",
        "image=in.bin",
        "--output",
        "best=b.bin",
        "--output",
        "scores=s.bin",
        "--threads",
        2,
    )
    tool("zoo.btm", "-i", "in.bin", "-o", "0", "-o", "1", "-o", "2", "--isa", "portable")
    for file, name in [("b.bin", "best"), ("s.bin", "scores"), *zip("012", expected, strict=True)]:
        assert (tmp_path / file).read_bytes() == expected[name].tobytes()


@pytest.mark.parametrize("precision", ["int8", "int16", "bf16"])
@pytest.mark.parametrize("raw", [False, True])
def test_a_dump_holds_every_tensor(tool, artifacts, tmp_path, precision, raw):
    path = artifacts / f"{precision}.btm"
    tool(path, "--input", "in.bin", "--dump", "all.npz", *["--raw"] * raw)
    expected = Runner(path, "simulator", all_tensors=True).run({"image": IMAGE}, raw=raw)
    dumped = np.load(tmp_path / "all.npz")
    assert list(dumped) == list(expected)
    for name, array in expected.items():
        if array.dtype.name == "bfloat16":
            array = array.view(np.uint16) if raw else array.astype(np.float32)
        np.testing.assert_array_equal(dumped[name], array, strict=True)


def test_names_and_float16_survive(tool, recipes, tmp_path):
    model = recipes["with_weights"]("g (float16[1,3] x) => (float16[1,3] y) { y = Neg(x) }")
    name = "a/b=\x1b[2Jé"
    model.graph.output[0].name = model.graph.node[0].output[0] = name
    bittrue.compile(model).save(tmp_path / "half.btm")
    (tmp_path / "0.bin").write_bytes(np.float16([2, -6e-8, 0]).tobytes() + np.int32(1).tobytes())
    np.float16([1, 2, 3]).tofile(tmp_path / "x")
    tool("half.btm", "-i", "x", "-o", f"{name}=y", "--dump", "all.npz")
    assert np.fromfile(tmp_path / "y", np.float16).tolist() == [-1, -2, -3]
    assert np.load(tmp_path / "all.npz")[name].tolist() == [[-1, -2, -3]]
    assert "output a/b=?[2Jé: float16 [1,3], 6 bytes" in tool("half.btm")
    assert "top-1 100.00%" in tool("half.btm", "--eval", "%d.bin")


def test_an_input_is_quantized_only_on_request(tool, tmp_path):
    runner = Runner(tmp_path / "zoo.btm", "simulator", quantized=True)
    stored = (np.arange(330) % 128).astype(runner.inputs[0].stored_dtype).reshape(IMAGE.shape)
    stored.tofile(tmp_path / "pixels")
    assert "pass --quantized" in tool("zoo.btm", "-i", "pixels", "-o", "scores=out", status=2)
    tool("zoo.btm", "-i", "pixels", "-o", "scores=out", "--quantized")
    assert (tmp_path / "out").read_bytes() == runner.run({"image": stored})["scores"].tobytes()


def test_timing_needs_no_input(tool):
    assert "(runs 7, threads 2, isa portable)" in tool(
        "zoo.btm", "--warmup", 2, "--repeat", 7, "--threads", 2, "--isa", "portable"
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "usage:"),
        ("absent.btm", "absent.btm: No such file"),
        ("in.bin", "in.bin: "),
        ("zoo.btm --fast", "no option --fast"),
        ("zoo.btm --threads", "needs a value"),
        ("zoo.btm --threads 2x", "from 1 to 256"),
        ("zoo.btm --isa abacus", "abacus"),
        ("zoo.btm --model other", "other"),
        ("zoo.btm --labels x", "Add --eval"),
        ("zoo.btm --cores 3-1", "a list such as"),
        ("zoo.btm --cores 0,", "a list such as"),
        ("zoo.btm --cores 99999", "core 99999"),
        ("zoo.btm -o scores=x", "no input"),
        ("zoo.btm -i zoo.btm", "takes 1320, as 330 values of float32"),
        ("zoo.btm -i photo=in.bin", "no input has that name"),
        ("zoo.btm -i in.bin -o x", "has 3 outputs, not 1"),
        ("zoo.btm -i in.bin -o best=x -o best=y", "given twice"),
        ("zoo.btm -i in.bin -o scores=x -o best=x", "named twice"),
        ("zoo.btm -i in.bin -o scores=x -o best=./in.bin", "also an input"),
        ("zoo.btm -i in.bin --dump zoo.btm", "also an input"),
        ("zoo.btm -i in.bin -o scores=x -o best=no/folder", "cannot write no/folder"),
        ("zoo.btm -i in.bin -o scores=x --timeout 1e-9", "time"),
    ],
)
def test_bad_input_is_named_and_leaves_no_file(tool, tmp_path, arguments, message):
    assert message in tool(*arguments.split(), status=2)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.bin", "zoo.btm"]
    assert (tmp_path / "in.bin").read_bytes() == IMAGE.tobytes()


def test_cores_by_number(tool):
    core = max(os.sched_getaffinity(0))
    assert f"cores: {core}\n" in tool("zoo.btm", "--cores", f"{core}-{core}")


@pytest.mark.parametrize("rating", ["cpu_capacity", "cpufreq/cpuinfo_max_freq"])
def test_big_and_little_cores(build, tmp_path, rating):
    """qemu's -L puts our ratings in front of the kernel's."""
    qemu, cores = shutil.which(f"qemu-{platform.machine()}"), sorted(os.sched_getaffinity(0))
    if not qemu or len(cores) < 2:
        pytest.skip("needs qemu-user and two cores")
    for core in cores:
        folder = tmp_path / f"sys/devices/system/cpu/cpu{core}"
        (folder / "cpufreq").mkdir(parents=True)
        (folder / "cpu_capacity").write_text("")
        (folder / rating).write_text("400\n" if core == cores[-1] else "1024\n")
    for size, chosen in ("big", cores[:-1]), ("little", cores[-1:]):
        command = [qemu, "-L", tmp_path, build / "bittrue-run", tmp_path / "zoo.btm", "--cores", size]
        log = subprocess.run(command, check=True, capture_output=True, text=True).stderr
        assert log.split() == ["cores:", *map(str, chosen)]


def test_the_c_example_classifies_on_many_threads(build, artifacts, tmp_path):
    simulator, expected = Runner(artifacts / "tiny.btm", "simulator"), set()
    for index, x in enumerate(np.random.default_rng(4).normal(size=(20, 1, 2, 3, 3)).astype(np.float32)):
        x.tofile(tmp_path / str(index))
        expected.add(f"{index} {simulator.run({'image': x})['scores'].argmax()}")
    command = [build / "bittrue-example", artifacts / "tiny.btm", "8", *map(str, range(20))]
    assert set(subprocess.check_output(command, cwd=tmp_path, text=True).splitlines()) == expected
