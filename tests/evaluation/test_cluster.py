import pytest
import scenes
import tiny

import bittrue

distributed = pytest.importorskip("distributed", reason="needs the `dask` extra")

# The first worker to meet one chosen image exits on the spot.
SCRIPT = """
import os, numpy as np
def f(image):
    if np.asarray(image).sum() == {total} and not os.path.exists({marker!r}):
        open({marker!r}, "w").write(str(os.getpid()))
        os._exit(1)
    return ((np.float32(image) - [120, 110, 100]) / [60, 50, 40]).transpose(2, 0, 1)
"""


def test_a_cluster_gives_the_same_answers_though_a_worker_dies(tmp_path):
    t = tiny.make(tmp_path, count=80)
    marker, script = tmp_path / "died", tmp_path / "pre.py"
    script.write_text(SCRIPT.format(total=t.pixels[50].sum(), marker=str(marker)))
    loopback = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": None}
    private = {
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
        "local_directory": str(tmp_path / "dask"),
    }
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **loopback, **private) as cluster:
        options = {"preprocess": f"{script}:f", "baseline": t.model, "diagnose": False}
        result = bittrue.evaluate(t.model, t.list, scheduler=cluster.scheduler_address, **options)
        s = scenes.make(tmp_path / "scenes", count=3, slips=True)
        for model, recipe in (s.detector, "yolov8"), (s.segmenter, s.segment):
            here, there = (
                bittrue.evaluate(model, s.images, preprocess=recipe, diagnose=False, scheduler=address)
                for address in (None, cluster.scheduler_address)
            )
            assert 0 < here.value == there.value
    assert marker.exists()
    assert [p.answers[0].best for p in result.predictions] == t.scores.argmax(1).tolist()
    assert (result.top1, result.flips) == (t.top1, [])
