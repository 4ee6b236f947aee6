import graphs
import numpy as np
import pytest

import bittrue


@pytest.mark.parametrize("engine", ["native", "simulator"])
@pytest.mark.parametrize(("kind", "axis"), [("int64", 0), ("int32", 1)])
def test_indices_may_come_with_the_input(engine, kind, axis):
    table = np.arange(25, dtype=np.float32).reshape(5, 5)
    text = f"({kind}[2,2] ids) => (float[] y) {{ t = Transpose(ids) y = Gather<axis={axis}>(table, t) }}"
    runner = bittrue.Runner(bittrue.compile(graphs.parse(text, table=table)), engine)
    ids = np.array([[4, -1], [0, -5]], kind)
    np.testing.assert_array_equal(runner.run({"ids": ids})["y"], table.take(ids.T, axis))
    for wrong in (5, -6, np.iinfo(kind).min):
        with pytest.raises(bittrue.BittrueError, match=f"layer make_y: index {wrong} is outside .* -5 to 4"):
            runner.run({"ids": np.full((2, 2), wrong, kind)})


def test_a_text_model_quantizes_around_its_embedding():
    text = "(int64[1,6] ids) => (float[1,6,4] y) { e = Gather(table, ids) y = MatMul(e, w) }"
    model, ids = (
        graphs.parse(text, table=(50, 16), w=(16, 4)),
        np.random.default_rng(0).integers(0, 50, (41, 6)),
    )
    feeds = {"ids": ids[:1]}
    actual = bittrue.Runner(bittrue.compile(model, ids[1:])).run(feeds)["y"]
    assert 30 < graphs.sqnr(actual, graphs.reference(model, feeds)["y"]) < 60


@pytest.mark.parametrize(("kind", "to"), [("int32", 7), ("int64", 6)])
def test_ids_may_be_cast_to_the_other_width(kind, to):
    table = np.arange(10, dtype=np.float32).reshape(5, 2)
    text = f"({kind}[3] ids) => (float[3,2] y) {{ c = Cast<to={to}>(ids) y = Gather(table, c) }}"
    runner = bittrue.Runner(bittrue.compile(graphs.parse(text, table=table)))
    assert runner.run({"ids": np.array([4, 0, -2], kind)})["y"].tolist() == [[8, 9], [0, 1], [6, 7]]
