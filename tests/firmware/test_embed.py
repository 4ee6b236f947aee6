"""`embed` writes C that gives the simulator's bytes. .ci/microcontrollers takes more of it to the boards."""

import json
import re
import shutil
from pathlib import Path

import boards
import numpy as np
import pytest
import streams
from click.testing import CliRunner
from graphs import parse
from operators_together import everything

import bittrue
from bittrue.cli import app
from bittrue.program.ops import OPS

EXAMPLE = Path(__file__).parents[2] / "examples/fashion_mnist"
needs_boards = pytest.mark.skipif(not boards.PRESENT, reason="needs arm-none-eabi-gcc and qemu-system-arm")

WIDE = """(float[1,3,12,12] x) => (float[1,72,1,1] y) {
    narrow = Conv<pads=[1,1,1,1]>(x, a)
    wide = Conv(narrow, b)
    active = Relu(wide)
    strided = Conv<group=72, strides=[2,2], pads=[1,1,1,1]>(active, c)
    last = Conv(strided, d)
    y = GlobalAveragePool(last)
}"""


@pytest.fixture(scope="module")
def wide():
    """Its two widest tensors have 10,368 bytes each, and neither need be whole."""
    model = parse(WIDE, a=(5, 3, 3, 3), b=(72, 5, 1, 1), c=(72, 1, 3, 3), d=(72, 72, 1, 1))
    samples = np.random.default_rng(0).standard_normal((8, 3, 12, 12), np.float32)
    return bittrue.compile(model, samples, effort="fast", name="wide")


def same_bytes(model, count=2):
    frames = model.noise(count)
    assert model.run(frames) == model.simulated(frames)


def test_every_operator_gives_its_bytes_where_the_compiler_could_contract(tmp_path):
    artifact = everything()
    assert set(map(type, artifact.select().ops)) == set(OPS)
    same_bytes(boards.Embedded(artifact, tmp_path).build("cc", "-O2", "-march=native"))


@pytest.mark.parametrize("precision", ["int8", "int16"])
def test_fused_activations_give_their_bytes(precision, tmp_path):
    text = """(float[1,8,6,6] x) => (float[] y) {
        a = Conv(x, w) b = PRelu(a, s) c = Conv(b, w) g = Sigmoid(c) d = Mul(c, g) e = Conv(d, w)
        f = LeakyRelu(e) y = Sigmoid(f) }"""
    samples = np.random.default_rng(0).standard_normal((8, 8, 6, 6), np.float32)
    model = parse(text, w=(8, 8, 1, 1), s=(8, 1, 1))
    artifact = bittrue.compile(model, samples, precision=precision, effort="fast")
    assert sum(bool(getattr(op, "activation", 0)) for op in artifact.select().ops) == 2
    same_bytes(boards.Embedded(artifact, tmp_path).build("cc", "-O1"))


@pytest.mark.skipif(not shutil.which("clang"), reason="needs Clang")
def test_clang_gives_the_bytes_in_less_memory_than_the_widest_tensor_takes(wide, tmp_path):
    model = boards.Embedded(wide, tmp_path)
    assert model.result.arena_bytes < max(tensor.nbytes for tensor in wide.select().activations())
    same_bytes(model.build("clang", "-O1", "-march=native"))


def test_state_is_kept_reset_and_guarded(tmp_path):
    artifact = bittrue.compile(streams.recurrent(tmp_path / "model.onnx"), state=streams.STATE)
    model = boards.Embedded(artifact, tmp_path).build("cc")  # its self-test has run a stream before these
    frames = [{"x": x} for x in streams.frames(4)]
    results = model.run([*frames[:2], {"x": frames[0]["x"] * np.nan}, *frames[2:]])
    assert results.pop(2)[0] == 8
    assert results == model.simulated(frames)


def test_two_models_link_into_one_cpp_program(tmp_path):
    lookup = bittrue.compile(
        parse("(int32[1] i) => (float[1,2] y) { y = Gather(w, i) }", w=np.eye(2, dtype="f"))
    )
    hostile = parse("(float[2] x) => (float[2] y) { y = Abs(x) }")
    hostile.graph.node[0].name = "*/ #error ??/\n\\"
    bittrue.embed(lookup, tmp_path, name="lookup", target="host")
    bittrue.embed(bittrue.compile(hostile, name="size */"), tmp_path, name="size", target="host")
    (tmp_path / "main.cpp").write_text("""#include "lookup.h"
        #include "size.h"
        int main() {
            const int32_t good = 1, bad = 2;
            float row[LOOKUP_OUTPUT_SIZE], sizes[SIZE_OUTPUT_SIZE];
            if (lookup_run(&bad, row) != LOOKUP_ERROR_INDEX || lookup_run(&good, row)) return 1;
            row[1] *= -3;
            return size_run(row, sizes) || sizes[1] != 3 || lookup_self_test() || size_self_test();
        }""")
    boards.call("cc", *boards.STRICT, "-O1", "-std=c11", "-c", *tmp_path.glob("*.c"), folder=tmp_path)
    boards.call("c++", *boards.STRICT, "main.cpp", *tmp_path.glob("*.o"), folder=tmp_path)
    boards.call(tmp_path / "a.out")
    symbols = boards.call("nm", tmp_path / "size.o")
    assert "run_map" in symbols and not re.search("conv_|gemm|requantize", symbols)

    with pytest.raises(AssertionError, match="exact results forbid"):
        boards.call("cc", "-ffast-math", "-E", "size.c", folder=tmp_path)


def test_the_self_test_runs_the_given_sample_and_notices_a_wrong_weight(tmp_path):
    model = parse("(float[1,3] x) => (float[1,3] y) { y = Mul(x, w) }", w=np.float32([[1, 2, 3]]))
    embedded = boards.Embedded(bittrue.compile(model), tmp_path, sample=np.float32([[7, 8, 9]]))
    assert "8.00000000e+00f" in (tmp_path / "model_self_test.c").read_text()
    source = tmp_path / "model.c"
    source.write_text(source.read_text().replace("0x40400000", "0x40400001"))
    with pytest.raises(AssertionError, match="gave 3"):
        embedded.build("cc").run([])


def test_the_self_test_can_hold_the_least_int64(tmp_path):
    artifact = bittrue.compile(parse("(int64[2] x) => (int64[2] y) { y = Identity(x) }"))
    same_bytes(boards.Embedded(artifact, tmp_path, sample=np.int64([[-(2**63), 2**63 - 1]])).build("cc"))


def test_no_file_is_written_unless_all_can_be(wide, tmp_path):
    (tmp_path / "wide.h").mkdir()
    with pytest.raises(bittrue.BittrueError, match="it is a folder"):
        bittrue.embed(wide, tmp_path, target="host")
    assert [path.name for path in tmp_path.iterdir()] == ["wide.h"]


@needs_boards
def test_the_sizes_are_those_of_a_real_program(wide, tmp_path):
    model = boards.Embedded(wide, tmp_path, target="cortex-m4", max_ram="24K", max_stack=2048)
    same_bytes(model.build("cortex-m4", "-Os", "-Wl,-Map=map"), 1)
    sizes = {".text": 0, ".rodata": 0, ".bss": 0}  # the program's map has each object's sections
    linked = (tmp_path / "map").read_text().partition("Linker script and memory map")[2]
    for section, size in re.findall(r"(?m)^ (\.\w+)\S*\s+0x\w+\s+(0x\w+) model\.o$", linked):
        sizes[section] = sizes.get(section, 0) + int(size, 16)
    assert 0 <= model.result.flash_bytes - sizes[".text"] - sizes[".rodata"] < 2048  # memcpy and the like
    assert model.result.ram_bytes == sizes[".bss"]
    assert 0.7 * model.result.stack_bytes < model.stack <= model.result.stack_bytes


@needs_boards
def test_a_model_past_its_budget_is_refused_by_its_layer(tmp_path):
    text = "(float[900] x) => (float[1] y) { all = Tile(x, twice) y = ReduceMax(all) }"
    bittrue.compile(parse(text, twice=np.int64([2]))).save(path := tmp_path / "model.btm")
    result = CliRunner().invoke(app, ["embed", str(path), "-o", str(tmp_path / "out"), "--max-ram", "7 KB"])
    assert result.exit_code == 2 and not (tmp_path / "out").exists()
    needed = re.search(r"needs ([\d,]+) bytes of RAM, and the budget is 7,168. Layer make_", result.stderr)
    result = CliRunner().invoke(
        app, ["estimate", str(path), "--target=cortex-m4", "--max-flash=99", "--json"]
    )
    estimate = json.loads(result.stdout)
    assert result.exit_code == 1 and "flash" in estimate["excesses"][0]
    assert f"{estimate['footprint']['ram_bytes']:,}" == needed[1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "2fast"}, "cannot start a name in C"),
        ({"name": "bt"}, "already uses"),
        ({"name": "math"}, "already uses"),
        ({"name": "features"}, "already uses"),
        ({"target": "z80"}, "no target 'z80'"),
        ({"max_ram": "lots"}, "--max-ram lots"),
        ({"max_stack": 1000}, "needs a build"),
        ({"model": "other"}, "no model 'other'"),
    ],
)
def test_bad_requests_are_refused(options, message, wide, tmp_path):
    with pytest.raises(bittrue.BittrueError, match=message):
        bittrue.embed(**{"source": wide, "output": tmp_path, "target": "host"} | options)
    assert not list(tmp_path.iterdir())
