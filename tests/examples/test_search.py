"""examples/search, with a tiny model in place of the hub's."""

import re
import subprocess
import sys
from pathlib import Path

import sentences

SCRIPT = Path(__file__).parents[2] / "examples/search/search.py"


def test_it_finds_a_document_and_a_device_agrees(build, tmp_path):
    sentences.as_on_a_hub(tmp_path)
    (tmp_path / "documents.txt").write_text("the river runs fast\n\na cat sleeps\nbig red house\n")
    options = ["--source", ".", "--documents", "documents.txt", "--via", build / "bittrue-run"]
    done = subprocess.run(
        [sys.executable, SCRIPT, "a cat sleeps", *options], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "a cat sleeps\n  1.000  a cat sleeps\n" in done.stdout
    here, there = re.findall(r"(?m)^  ([0-9a-f]{16})  ", done.stdout)
    assert here == there
