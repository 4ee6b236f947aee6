"""--dim with several values: plans over one copy of the weights, and sentences at their own length."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
import sentences
from graphs import parse, reference, sqnr
from tiny import cli, cli_json

import bittrue
from bittrue import BittrueError, Runner
from bittrue.core.dims import Dim
from bittrue.engines.native import isas
from bittrue.program import Artifact

WIDTH, WORDS, DIMS = 64, 50, {"length": [4, 8, 20], "batch": [1, 3]}


def encoder(tail="y = Identity(h)", output=f"float[batch,length,{WIDTH}] y"):
    """One layer of BERT with two heads, as exporters write it."""
    matrices = dict.fromkeys(("wq", "wk", "wv", "wo"), (WIDTH, WIDTH)) | {
        "up": (WIDTH, 512),
        "down": (512, WIDTH),
    }
    random = np.random.default_rng(0)
    return parse(
        f"""(int64[batch,length] ids, int64[batch,length] attention_mask) => ({output})
        <int64[1] zero = {{0}}, int64[1] first = {{1}}, int64[2] middle = {{1, 2}}, float one = {{1}},
         int64[4] heads = {{0, 0, 2, -1}}, int64[3] whole = {{0, 0, -1}}, float huge = {{-1e9}},
         float scale = {{0.18}}> {{
            count = Shape<start=1>(ids)  places = Slice(positions, zero, count, zero)
            words = Gather(table, ids)  sum = Add(words, places)  x = LayerNormalization(sum, gain)
            kept = Cast<to=1>(attention_mask)  gone = Sub(one, kept)  bias = Mul(gone, huge)
            mask = Unsqueeze(bias, middle)
            q0 = MatMul(x, wq)  q1 = Reshape(q0, heads)  q = Transpose<perm=[0,2,1,3]>(q1)
            k0 = MatMul(x, wk)  k1 = Reshape(k0, heads)  k = Transpose<perm=[0,2,3,1]>(k1)
            v0 = MatMul(x, wv)  v1 = Reshape(v0, heads)  v = Transpose<perm=[0,2,1,3]>(v1)
            qk = MatMul(q, k)  scaled = Mul(qk, scale)  masked = Add(scaled, mask)  p = Softmax(masked)
            m0 = MatMul(p, v)  m1 = Transpose<perm=[0,2,1,3]>(m0)  m2 = Reshape(m1, whole)  m = MatMul(m2, wo)
            r = Add(x, m)  n = LayerNormalization(r, gain)
            wide = MatMul(n, up)  active = Gelu(wide)  narrow = MatMul(active, down)  h = Add(n, narrow)
            {tail}
        }}""",
        table=(WORDS, WIDTH),
        positions=(32, WIDTH),
        gain=np.ones(WIDTH, np.float32),
        **{
            name: random.standard_normal(shape, np.float32) / shape[0] ** 0.5
            for name, shape in matrices.items()
        },
    )


def feeds(*lengths, total=None, seed=0):
    """Each row starts the same sentence for a seed, and has other words after its end."""
    total = total or max(lengths)
    mask = (np.arange(total) < np.array(lengths)[:, None]).astype(np.int64)
    ids = np.random.default_rng(seed).integers(0, WORDS, 32)[:total]
    return {"ids": np.where(mask, ids, (ids + 7) % WORDS), "attention_mask": mask}


def samples(count, length):
    rows = [feeds(length - seed % 3, total=length, seed=seed) for seed in range(count)]
    return {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}


@pytest.fixture(scope="module")
def quantized():
    return bittrue.quantize(encoder(), samples(24, 20), dims=DIMS)


@pytest.fixture(scope="module")
def artifact(quantized, tmp_path_factory):
    return bittrue.compile(quantized).save(tmp_path_factory.mktemp("lengths") / "encoder.btm")


def test_a_sentence_has_one_answer_alone_and_in_any_batch_or_plan(artifact, build):
    expected = Runner(artifact, "simulator").run(feeds(3))["y"]
    assert expected.shape == (1, 3, WIDTH) and sqnr(expected, reference(encoder(), feeds(3))["y"]) > 30
    runners = [Runner(artifact, isa=isa, threads=threads) for threads, isa in enumerate(isas(), 1)]
    for runner in (*runners, Runner(artifact, "simulator"), Runner(artifact, via=f"{build}/bittrue-run")):
        with runner:
            assert runner.dims == [Dim("batch", (1, 3), True), Dim("length", (4, 8, 20), True)]
            for lengths in ((3,), (4, 3), (7, 1, 3), (20, 3), (2, 13, 3)):
                assert runner.run(feeds(*lengths))["y"][-1, :3].tobytes() == expected.tobytes()
            assert runner.run(feeds(3, total=9))["y"][0, :3].tobytes() == expected.tobytes()
            assert runner.outputs[0].shape == (3, 20, WIDTH)


def test_the_smallest_plan_that_fits_is_taken(artifact):
    runner = Runner(artifact, all_tensors=True)
    for lengths, plan in {(1,): (1, 4), (4, 4): (3, 4), (5,): (1, 8), (9,): (1, 20)}.items():
        assert runner.clone().run(feeds(*lengths))["y"].shape == (*plan, WIDTH)
        assert runner.run(feeds(*lengths))["y"].shape == (*plan, WIDTH)
    macs = [sum(layer.macs for layer in runner.profile(feeds(n))) for n in (3, 20)]
    assert macs[0] < macs[1] / 4


def test_plans_share_their_weights(quantized, artifact):
    alone = bittrue.compile(quantized, dims={"length": 20, "batch": 3})
    loaded = Artifact.load(artifact)
    assert loaded.to_bytes() == artifact.read_bytes() and artifact.read_bytes()[8:12] == b"\3\0\0\0"
    places = [
        {t.data.ctypes.data for t in plan.constants() if t.nbytes >= 1024} for plan in loaded.select().plans
    ]
    assert len(places) == 6 and len(places[0]) >= 6 and set.union(*places) == places[0]
    assert Runner(artifact).memory[1] - Runner(alone).memory[1] < 5 * Runner(alone).memory[1] / 2


def test_what_does_not_fit_is_named(artifact):
    for runner in (Runner(artifact), Runner(artifact, "simulator")):
        wrong = {
            "length is 21, but the model takes from 1 to 20": feeds(21),
            "length is 0, but": feeds(1) | {name: np.zeros((1, 0), np.int64) for name in feeds(1)},
            "batch is 4, but the model takes from 1 to 3": feeds(2, 2, 2, 2),
            "length is 5 in 'ids', and 6 in 'attention_mask'": feeds(6) | {"ids": feeds(5)["ids"]},
            f"index {WORDS} is outside its axis of size {WORDS}": feeds(2) | {"ids": np.int64([[1, WORDS]])},
            f"index {-WORDS - 1} is outside": feeds(2) | {"ids": np.int64([[1, -WORDS - 1]])},
        }
        for message, given in wrong.items():
            with pytest.raises(BittrueError, match=message):
                runner.run(given)
        assert runner.run(feeds(2), {"y": np.empty((1, 2, WIDTH), np.float32)})["y"].any()
    with pytest.raises(BittrueError, match=r"no size named 'tokens'. Its names are 'batch', 'length'"):
        Runner(artifact, dims={"tokens": 4})


POOLED = f"float[batch,{WIDTH}] y"


@pytest.mark.parametrize(
    ("tail", "output", "padded"),
    [
        ("s = Unsqueeze(kept, last) t = Mul(h, s) y = ReduceSum<keepdims=0>(t, first)", POOLED, True),
        ("y = ReduceMax<keepdims=0>(h, first)", POOLED, False),
        # Its padding is zero whatever the ids, and yet counts.
        ("s = Unsqueeze(kept, last) t = Mul(h, s) y = ReduceMean<keepdims=0>(t, first)", POOLED, False),
        # The output hides that the padding reached it.
        ("t = ReduceMean(h, first) u = Add(t, big) y = ArgMax<axis=2>(u)", "int64[batch,1,1] y", False),
    ],
)
def test_one_value_takes_shorter_inputs_only_if_padding_changes_nothing(tail, output, padded):
    model = encoder(tail, output)
    for name, value in {"last": np.int64([2]), "big": np.arange(WIDTH, dtype=np.float32) * 99}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(value, name))
    runner = Runner(bittrue.compile(model, dims={"length": 8}))
    assert runner.dims == [Dim("length", (8,), padded)]
    if padded:
        assert sqnr(runner.run(feeds(6))["y"], reference(model, feeds(6))["y"]) > 100
    else:
        with pytest.raises(BittrueError, match="length is 6, but the model takes only 8"):
            runner.run(feeds(6))


IMAGES = """(float[N,3,H,8] x) => (float[N,4,rows,4] y) {
    a = Conv<pads=[1,1,1,1]>(x, w) r = Relu(a) y = Conv<strides=[2,2]>(r, v) }"""


def test_an_image_takes_only_the_listed_sizes_and_any_smaller_batch(tmp_path):
    onnx.save(model := parse(IMAGES, w=(8, 3, 3, 3), v=(4, 8, 1, 1)), tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", x := np.random.default_rng(0).standard_normal((12, 3, 12, 8), np.float32))
    (tmp_path / "m.toml").write_text(
        '[[model]]\npath = "m.onnx"\ncalib = "x.npy"\ndim = { H = [6, 12], N = [1, 4] }'
    )
    printed = " ".join(cli("compile", tmp_path / "m.toml", "-o", path := tmp_path / "m.btm").stdout.split())
    assert "N: any size from 1 to 4" in printed and "H: only 6, 12, since padding could change" in printed
    runner, given = Runner(path), {"x": x[:3, :, :6]}
    assert sqnr(runner.run(given)["y"], reference(model, given)["y"]) > 25
    port = runner.inputs[0]
    stored = np.clip(np.rint(given["x"] / np.float32(port.scale)) + port.zero_point, 0, 255).astype(np.uint8)
    for engine in ("native", "simulator"):
        raw = Runner(path, engine, quantized=True).run({"x": stored}, raw=True)["y"]
        assert runner.outputs[0].dequantize(raw).tobytes() == runner.run(given)["y"].tobytes()
    with pytest.raises(BittrueError, match="H is 7, but the model takes only 6, 12"):
        runner.run({"x": x[:1, :, :7]})
    assert bittrue.compile(model, dims={"H": 6}).to_bytes()[8:12] == b"\1\0\0\0"


def test_weights_that_follow_the_size_are_refused():
    text = """(float[1,n] x) => (float[1,4] y) <int64[1] zero = {0}> {
        count = Shape<start=1>(x)  rows = Slice(w, zero, count, zero)  y = MatMul(x, rows) }"""
    with pytest.raises(BittrueError, match=r"with --dim n=2: node 'make_y' .* has other weights"):
        bittrue.compile(parse(text, w=(8, 4)), dims={"n": [2, 8]}, precision="bf16")


def test_a_stream_keeps_its_state_from_plan_to_plan(build):
    text = """(float[N,n] x, float[N,1] total) => (float[N,n] y, float[N,1] next) <int64[1] last = {1}> {
        y = Add(x, total)  sum = ReduceSum(x, last)  next = Add(total, sum) }"""
    artifact = bittrue.compile(parse(text), dims={"N": 1, "n": [2, 4]}, state={"next": "total"})
    for options in ({}, {"engine": "simulator"}, {"via": f"{build}/bittrue-run"}):
        with Runner(artifact, **options) as runner:
            ends = [runner.run({"x": np.ones((1, n), np.float32)})["y"].tolist() for n in (2, 4, 2)]
            assert ends == [[[1] * 2], [[3] * 4], [[7] * 2]] and not runner.dims[1].padded
    with pytest.raises(BittrueError, match="'next' has another form"):
        bittrue.compile(parse(text), dims={"N": [1, 2], "n": 4}, state={"next": "total"})


def test_threads_that_share_a_runner_keep_their_lengths(artifact):
    runner = Runner(artifact)
    with ThreadPoolExecutor(4) as threads:
        shapes = threads.map(lambda n: runner.run(feeds(n))["y"].shape, [*range(1, 21)] * 5)
    assert list(shapes) == [(1, n, WIDTH) for n in range(1, 21)] * 5


def test_the_commands_follow_the_arrays_or_dim(artifact, tmp_path):
    np.savez(data := tmp_path / "short.npz", **samples(4, 6))
    result = bittrue.run(artifact, data)
    expected = Runner(artifact).run({name: x[3:] for name, x in samples(4, 6).items()})["y"]
    assert (
        result.tensors["y"].shape == (4, 6, WIDTH) and result.tensors["y"][3:].tobytes() == expected.tobytes()
    )
    checks = bittrue.verify(artifact, data).simulator.tensors
    assert {check.status for check in checks} == {"PASS"}
    assert len([check for check in checks if check.name.split()[0] == "y"]) == 6
    (model,) = cli_json("inspect", artifact, "--dim", "length=5")["models"]
    assert model["inputs"][0]["shape"] == [3, 8] and model["dims"][1]["values"] == [4, 8, 20]
    timed = cli_json("bench", artifact, "--dim", "length=5", "--repeat", 1, "--profile")
    assert sum(layer["macs"] for layer in timed["layers"]) == model["macs"]


def test_deploy_scores_texts_on_their_own_plans(tmp_path):
    path, texts = sentences.save(tmp_path, "embed"), sentences.sentences(30, 0)
    given = {"dims": {"tokens": [6, 12]}, "preprocess": tmp_path / "tokenizer.json"}
    result = bittrue.deploy(path, texts, tmp_path / "out", evaluation=sentences.sentences(10, 1), **given)
    assert result.ok and result.artifact.select().dims == [Dim("tokens", (6, 12), True)]
    assert "any size from 1 to 12, padded to 6, 12" in result.files["report"].read_text()
    assert bittrue.tokenize(["a cat"], result.files["artifact"])["input_ids"].shape == (1, 4)


def test_bittrue_run_takes_the_length_of_its_files(artifact, build, tmp_path):
    def run(given, *more):
        for name, array in given.items():
            array.tofile(tmp_path / name)
        command = [build / "bittrue-run", artifact, "-i", "ids", "-i", "attention_mask", "-o", "y", *more]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr

    assert run(feeds(6), "--dim", "batch=1") == ""
    assert (tmp_path / "y").read_bytes() == Runner(artifact).run(feeds(6))["y"].tobytes()
    assert "Add --dim batch=SIZE" in run(feeds(6))
    assert "length is 21, but the model takes from 1 to 20" in run(feeds(21), "--dim", "batch=1")
    assert "no size named 'tokens'" in run(feeds(6), "--dim", "tokens=6")
    assert "one whole size" in run(feeds(6), "--dim", "length=4,8")
    outside = feeds(2) | {"ids": np.int64([[1, WORDS]])}
    assert f"index {WORDS} is outside its axis of size {WORDS}" in run(outside, "--dim", "batch=1")
