"""What `deploy` holds against ONNX Runtime."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import onnx_ir as ir

from bittrue.api.compile import compile
from bittrue.api.reference.check import first_difference
from bittrue.core.errors import BittrueError
from bittrue.core.files import scratch_folder
from bittrue.core.options import Importing, keywords
from bittrue.engines import Runner, Tensors
from bittrue.engines.base import EngineOptions
from bittrue.engines.onnxruntime import as_written
from bittrue.graph.edit import serialized
from bittrue.program import Artifact, Program
from bittrue.quantizer import Quantized


class Reference:
    """The float model, as a file that ONNX Runtime runs, and what came of comparing with it."""

    def __init__(self, path: Path, options: Importing, imported: ir.Model) -> None:
        self.path, self.options, self._imported = path, options, imported
        self.failures: list[str] = []
        self.warnings: list[str] = []

    def runner(self) -> Runner:
        return Runner(self.path, "onnxruntime", **keywords(Importing, self.options))

    def check(self, quantized: Quantized, artifact: Artifact | None, samples: Sequence[Tensors]) -> None:
        """Hold the unquantized build against the file, and then any artifact against the quantized model.

        Samples hold any state, so that both sides start each frame from the same values.
        """

        def plain(outputs: Sequence[str] | None) -> Artifact:
            if outputs is None:
                return _unpaired(compile(self._imported))
            return _unpaired(compile(self.path, **keywords(Importing, self.options, outputs=outputs)))

        def rounded(outputs: Sequence[str] | None) -> Artifact:
            return _unpaired(
                artifact if artifact and outputs is None else compile(quantized.model, outputs=outputs)
            )

        try:
            written = as_written(self.path, EngineOptions(**keywords(Importing, self.options)))
            what, found = "the file", first_difference(written, self._imported, plain, samples)
            if not found and artifact and quantized.reference:
                what, found = (
                    "its quantized form",
                    first_difference(quantized.model, quantized.model, rounded, samples),
                )
        except BittrueError as error:
            self.warnings.append(f"the results were not compared with ONNX Runtime's: {error}")
            return
        if found:
            self.failures.append(
                f"FAIL: the compiled model does not compute what ONNX Runtime does for {what}; {found} "
                "This is a fault in one of the two tools: please report it."
            )


def _unpaired(artifact: Artifact) -> Artifact:
    """With its state as ordinary inputs and outputs."""

    def plain(plan: Program) -> Program:
        inputs, outputs = ([replace(p, state=False) for p in side] for side in (plan.inputs, plan.outputs))
        return replace(plan, inputs=inputs, outputs=outputs, smaller=list(map(plain, plan.smaller)))

    program = artifact.select()
    return Artifact([plain(program)]) if program.pairs else artifact


@contextmanager
def open_float(path: Path, options: Importing, imported: ir.Model) -> Iterator[Reference]:
    """The file itself or, if ONNX Runtime cannot load that, as for a new opset, its imported form."""
    with scratch_folder() as scratch:
        reference = Reference(path, options, imported)
        try:
            reference.runner().close()
        except BittrueError as error:
            cause = " ".join(str(error).split()).rstrip(".")
            reference = Reference(Path(scratch, path.name), Importing(), imported)
            reference.warnings.append(f"{cause}. The imported model stands in, so the import is unchecked.")
            try:
                reference.path.write_bytes(serialized(imported))
                reference.runner().close()
            except BittrueError:
                raise BittrueError(
                    f"{cause}. deploy measures against ONNX Runtime. "
                    "Without it, `bittrue compile` works with --precision fp32 or bf16, and no --calib."
                ) from error
        yield reference
