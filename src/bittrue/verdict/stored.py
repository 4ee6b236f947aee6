"""The verdict travels with the file: a failed build stays failed, and never replaces one that passed."""

import contextlib
from pathlib import Path

from bittrue.core.errors import BittrueError
from bittrue.core.facts import Facts, earlier_failure, failures_of, stored_facts
from bittrue.core.files import StrPath, suffix_of
from bittrue.engines import Runner
from bittrue.program import Artifact
from bittrue.verdict.rule import Check


def inherited(facts: Facts) -> list[Check]:
    return [Check(False, text) for text in earlier_failure(facts)]


def holds_good_build(path: StrPath) -> bool:
    """Whether the file is an artifact, a TFLite file or an ONNX model, with no failure on record."""
    import onnx
    from google.protobuf.message import DecodeError

    if suffix_of(path) == ".tflite":
        with contextlib.suppress(BittrueError), Runner(path) as runner:
            return not failures_of(runner.facts)
    with contextlib.suppress(BittrueError):
        return not any(failures_of(program.facts) for program in Artifact.load(path).programs)
    with contextlib.suppress(BittrueError, DecodeError, OSError):
        model = onnx.load_model_from_string(Path(path).read_bytes())
        metadata = {entry.key: entry.value for entry in model.metadata_props}
        return bool(model.graph.output) and not failures_of(stored_facts(metadata))
    return False


def destination(path: StrPath, *, ok: bool) -> Path:
    """`path`; or NAME.failed.SUFFIX, for a failed build that would replace a good one."""
    path = Path(path)
    return (
        path.with_suffix(f".failed{path.suffix}")
        if not ok and path.is_file() and holds_good_build(path)
        else path
    )


def refuse_to_spoil(path: StrPath, *, ok: bool) -> None:
    if (other := destination(path, ok=ok)) != Path(path):
        raise BittrueError(
            f"{path} holds a good build, and this one failed. Save it elsewhere, such as {other}."
        )
