"""What `deploy` ships and judges: an artifact for bittrue's runtime, or a file in the target's own format."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from bittrue.api.compile import compile
from bittrue.api.requests import DeployRequest
from bittrue.api.verify import verify
from bittrue.backends import formats
from bittrue.core.facts import stored_facts
from bittrue.data import Dataset
from bittrue.engines import Runner, TensorInfo, Tensors
from bittrue.evaluation.results import Verification
from bittrue.inference import Pool, infer
from bittrue.quantizer import Quantized

Call = Callable[[Tensors], Tensors]


class ShippedArtifact:
    exported = None

    def __init__(self, request: DeployRequest, quantized: Quantized) -> None:
        self.quantized, name = quantized, Path(request.model).stem
        self.options: dict[str, Any] = {"isa": request.isa, "threads": request.threads, "via": request.via}
        self.plain = compile(quantized, name=name)  # it takes what the float model takes
        self.artifact = compile(quantized, name=name, camera=request.camera) if request.camera else self.plain
        self.model = self.artifact
        self._inner: Runner | None = None

    @property
    def content(self) -> bytes:
        return self.artifact.to_bytes()

    def differences(self, dataset: Dataset, pixels: Dataset) -> list[str]:
        """An artifact that takes a camera's pixels must give the plain one's bytes."""

        def output_bytes(model: Any, samples: Dataset) -> list[bytes]:
            with Pool(model) as pool:
                return [x.tobytes() for step in infer(pool, samples) for x in step.outputs.values()]

        same = self.plain is self.artifact or output_bytes(self.plain, dataset) == output_bytes(
            self.artifact, pixels
        )
        return [] if same else ["--camera changes the outputs. Deploy without it."]

    def verify(self, dataset: Dataset) -> Verification:
        # The checks of accuracy report an earlier failure.
        return replace(verify(self.artifact, dataset, **self.options), inherited=())

    @contextlib.contextmanager
    def session(self, names: Sequence[str]) -> Iterator[Call]:
        """Logits, and what a selection chose from, are no outputs. A second artifact shows them."""
        with Runner(self.plain) as runner:
            if self._inner is None and {*names} - {info.name for info in runner.outputs}:
                self._inner = Runner(compile(self.quantized, outputs=names))
            yield formats.merged([each for each in (self._inner, runner) if each])

    @contextlib.contextmanager
    def probed(self, _: Sequence[str]) -> Iterator[tuple[Runner, Sequence[TensorInfo]]]:
        with Runner(self.plain, all_tensors=True) as runner:
            yield runner, runner.tensors

    def take_verdict(self) -> None:
        """From the quantized model's metadata, where a failure was recorded after compiling."""
        program, recorded = self.artifact.select(), stored_facts(self.quantized.model.metadata_props)
        program.facts = {**program.facts, "verdict": recorded["verdict"]}


class ShippedExport:
    artifact = plain = None

    def __init__(self, request: DeployRequest, quantized: Quantized, stack: contextlib.ExitStack) -> None:
        self.quantized, self.exported = quantized, formats.export(quantized.model, quantized.target)
        self.options: dict[str, Any] = {"threads": request.threads, "engine": self.exported.engine}
        self.model = stack.enter_context(self.exported.on_disk(Path(request.model).stem))

    @property
    def content(self) -> bytes:
        return self.exported.content

    def differences(self, dataset: Dataset, pixels: Dataset) -> list[str]:
        return []

    def verify(self, dataset: Dataset) -> None:
        """Another runtime rounds in its own way, so there are no bytes to hold it to."""

    def session(self, names: Sequence[str]) -> contextlib.AbstractContextManager[Call]:
        return formats.session(self.quantized.model, self.quantized.target, names)

    @contextlib.contextmanager
    def probed(self, names: Sequence[str]) -> Iterator[tuple[Runner, Sequence[TensorInfo]]]:
        """A runner that also gives the layers' results among `names`, and its tensors in their order."""
        model, order = self.quantized.model, {name: at for at, name in enumerate(names)}
        probes = [name for name in formats.layer_results(model) if name in order]
        with formats.export(model, self.quantized.target, probes).runner() as runner:
            yield runner, sorted(runner.outputs, key=lambda info: order.get(info.name, 0))

    def take_verdict(self) -> None:
        self.exported = formats.export(self.quantized.model, self.quantized.target)


Shipped = ShippedArtifact | ShippedExport
