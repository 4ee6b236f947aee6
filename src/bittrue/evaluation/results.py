"""What `run`, `bench`, `export`, `predict` and `verify` return."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bittrue.core.files import StrPath, refuse_overwrite
from bittrue.data.text.padding import Mask
from bittrue.engines import Tensors
from bittrue.evaluation.comparing import Comparison
from bittrue.evaluation.dumps import Scales, write_dump

RESULTS = "predictions.json"


@dataclass(frozen=True)
class Run:
    """Each of `tensors` has its samples along the first axis; for one sample, it has the model's shape."""

    tensors: Tensors
    scales: Scales  # of the tensors that are given as stored
    names: list[str]
    milliseconds: list[float]
    top: list[tuple[int, ...]]  # each sample's five best classes, if the model is a classifier
    output: str | None = None
    warnings: Sequence[str] = ()
    files: Sequence[object] = field(default=(), repr=False)  # those read, which `save` must not replace
    mask: Mask | None = field(default=None, repr=False)  # false for the padding of texts, if there is any
    streams: Sequence[int] = ()  # if the samples are frames: how many each stream has, in order

    def save(self, path: StrPath) -> None:
        refuse_overwrite(path, *self.files)
        write_dump(path, self.tensors, self.scales, self.mask, self.streams)

    def summary(self) -> dict[str, Any]:
        tensors = [{"name": n, "shape": x.shape, "dtype": x.dtype.name} for n, x in self.tensors.items()]
        return {
            "samples": len(self.names),
            "streams": list(self.streams),
            "output": self.output,
            "median_ms": float(np.median(self.milliseconds)),
            "tensors": tensors,
            "warnings": list(self.warnings),
        }


@dataclass(frozen=True)
class LayerProfile:
    name: str
    kernel: str
    macs: int
    median_ms: float
    share_of_time: float
    gmacs: float
    share_of_peak: float


@dataclass(frozen=True)
class Benchmark:
    model: str
    engine: str
    isa: str | None
    threads: int
    workers: int
    repeat: int
    median_ms: float
    p90_ms: float
    p99_ms: float
    min_ms: float
    load_ms: float
    inferences_per_second: float  # of all workers together
    process_peak_bytes: int
    arena_bytes: int | None  # for each worker
    weight_bytes: int | None
    peak_gmacs: float | None  # of one core
    layers: list[LayerProfile]

    def summary(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True)
class Export:
    folder: str
    samples: int
    labelled: bool
    shapes: dict[str, tuple[int, ...]]  # the inputs, in the order that each file has them
    dtype: str
    scale: float | None
    zero_point: int
    rounding: str
    clipped: float  # the share of values outside the integer type's range
    warnings: Sequence[str] = ()

    def summary(self) -> dict[str, Any]:
        return asdict(self)


class Shown(NamedTuple):
    """What the model said of one sample."""

    name: str
    answer: Any  # the task's: a Ranking, Detections, a Mask, a Vector or a Score
    text: str
    records: list[dict[str, Any]]
    image: str | None  # the file that it is drawn in


@dataclass(frozen=True)
class Predictions:
    samples: list[Shown] = field(repr=False)
    output: str | None
    warnings: Sequence[str]

    @property
    def records(self) -> list[dict[str, Any]]:
        """The content of predictions.json."""
        return [record for sample in self.samples for record in sample.records]

    def summary(self) -> dict[str, Any]:
        return {
            "samples": len(self.samples),
            "output": self.output,
            "results": self.output and str(Path(self.output, RESULTS)),
            "images": [sample.image for sample in self.samples if sample.image],
            "predictions": self.records,
            "warnings": list(self.warnings),
        }


@dataclass(frozen=True)
class Verification:
    samples: int
    engine: str
    isa: str | None
    threads: int
    simulator: Comparison | None  # None for an engine that does not run artifacts
    reference: Comparison | None
    inherited: Sequence[str] = ()  # why the build had failed before

    @property
    def comparisons(self) -> list[Comparison]:
        return [comparison for comparison in (self.simulator, self.reference) if comparison]

    @property
    def ok(self) -> bool:
        return not self.inherited and all(comparison.ok for comparison in self.comparisons)

    def summary(self) -> dict[str, Any]:
        parts = {
            key: value.summary() if isinstance(value, Comparison) else value
            for key, value in vars(self).items()
        }
        return {"ok": self.ok, **parts}
