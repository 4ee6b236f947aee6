"""The token axis comes from the graph, also where other sizes equal the length."""

import graphs
import numpy as np
import onnx
import pytest
import sentences

import bittrue

TEXTS = sentences.sentences(24, seed=0, most=10)


@pytest.fixture
def options(tmp_path):
    sentences.tokenizer().save(str(tmp_path / "tokenizer.json"))
    return {"preprocess": tmp_path / "tokenizer.json"}


def model(folder, length, batch=1, *, sequence_first=False):
    """Two layers of 32 channels. `pooled` has no token axis, and `rows` has the batch first."""
    random = np.random.default_rng(0)
    table = random.standard_normal((len(sentences.VOCABULARY), 32), np.float32)
    table[sentences.SPECIAL.index("[PAD]")] *= 40  # so that it spoils any statistic that counts it
    perm = [1, 0, 2] if sequence_first else [0, 1, 2]
    text = f"""(int64[{batch},{length}] input_ids, int64[{batch},{length}] attention_mask)
        => (float[{batch},{length},32] rows, float[{batch},32] pooled) {{
        x = Gather(table, input_ids)  t = Transpose<perm={perm}>(x)
        a = MatMul(t, w)  r = Relu(a)  h = MatMul(r, v)
        rows = Transpose<perm={perm}>(h)  pooled = Gather<axis=1>(rows, zero) }}"""
    w, v = random.standard_normal((2, 32, 32), np.float32) / 5
    onnx.save(graphs.parse(text, table=table, w=w, v=v, zero=np.int64(0)), path := folder / "m.onnx")
    return path


@pytest.mark.parametrize("batch", [1, 32])
def test_channels_are_not_taken_for_padding(tmp_path, options, batch):
    result = bittrue.run(model(tmp_path, 32, batch), TEXTS, dump := tmp_path / "float.npz", **options)
    rows, pooled = result.tensors["rows"], result.tensors["pooled"]
    assert rows[result.mask].all() and pooled.all() and not rows[~result.mask].any()
    for name, place, counts in [
        ("rows", (0, 0, 31), True),
        ("pooled", (0, 31), True),
        ("rows", (0, 31, 0), False),
    ]:
        wrong = {"rows": rows.copy(), "pooled": pooled.copy()}
        wrong[name][place] += 1
        assert bittrue.compare(wrong, dump, exact=True).ok != counts


def test_a_sequence_first_tensor_has_its_padding_left_out_of_comparisons(tmp_path, options):
    path = model(tmp_path, 12, 12, sequence_first=True)
    result = bittrue.run(path, TEXTS[:20], dump := tmp_path / "float.npz", all_tensors=True, **options)
    for place, counts in [((1, 0, 7, 3), True), ((1, 11, 0, 3), result.mask[12, 11])]:
        wrong = {name: x.copy() for name, x in result.tensors.items()}
        wrong["h"][place] += 1
        assert bittrue.compare(wrong, dump, exact=True).ok != counts
    assert not result.mask[12, 11]


@pytest.mark.parametrize("length", [12, 32])
def test_neither_the_layout_nor_the_length_changes_the_accuracy(tmp_path, options, length):
    found = []
    for layout in (
        {"length": 14},
        {"length": length, "batch": 4},
        {"length": length, "batch": 4, "sequence_first": True},
    ):
        path = model(tmp_path, **layout)
        built = bittrue.compile(path, TEXTS, plain=True, **options)
        actual, expected = (bittrue.run(each, TEXTS, **options) for each in (built, path))
        found.append(graphs.sqnr(*(x.tensors["rows"][x.mask] for x in (actual, expected))))
    assert min(found) > 30 and np.ptp(found) < 2
