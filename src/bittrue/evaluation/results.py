"""What `run`, `bench`, `export`, `predict` and `verify` return."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bittrue.core.files import StrPath, refuse_overwrite
from bittrue.core.results import Result
from bittrue.data.text.padding import Mask, TokenPadding
from bittrue.engines import Tensors
from bittrue.evaluation.comparing import Comparison
from bittrue.evaluation.dumps import Scales, write_dump

RESULTS = "predictions.json"


@dataclass(frozen=True)
class Run(Result):
    """Each of `tensors` has its samples along the first axis; for one sample, it has the model's shape."""

    extra_keys = ("samples", "median_ms", "tensors=_shapes")

    tensors: Tensors
    scales: Scales = field(repr=False)  # of the tensors that are given as stored
    names: list[str] = field(repr=False)  # of the samples
    milliseconds: list[float] = field(repr=False)  # of each sample's inference
    top: list[tuple[int, ...]] = field(repr=False)  # each sample's five best classes, for a classifier
    output: str | None = None
    warnings: Sequence[str] = ()
    files: Sequence[object] = field(default=(), repr=False)  # those read, which `save` must not replace
    _padding: TokenPadding = field(default=TokenPadding(), repr=False)
    streams: Sequence[int] = ()  # if the samples are frames: how many each stream has, in order

    def save(self, path: StrPath) -> None:
        refuse_overwrite(path, *self.files)
        write_dump(path, self.tensors, self.scales, self._padding, self.streams)

    @property
    def mask(self) -> Mask | None:
        """False for the padding of texts, if there is any."""
        return self._padding.mask

    @property
    def samples(self) -> int:
        return len(self.names)

    @property
    def median_ms(self) -> float:
        return float(np.median(self.milliseconds))

    @property
    def _shapes(self) -> list[dict[str, Any]]:
        return [{"name": name, "shape": x.shape, "dtype": x.dtype.name} for name, x in self.tensors.items()]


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
class Benchmark(Result):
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
    warnings: Sequence[str] = ()


@dataclass(frozen=True)
class Export(Result):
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


class Shown(NamedTuple):
    """What the model said of one sample."""

    name: str
    answer: Any  # the task's: a Ranking, Detections, a Mask, a Vector or a Score
    text: str
    records: list[dict[str, Any]]
    image: str | None  # the file that it is drawn in


@dataclass(frozen=True)
class Predictions(Result):
    extra_keys = ("samples=_count", "results", "images", "predictions=records")

    samples: list[Shown] = field(repr=False)  # each has a name, an answer, its text and its records
    output: str | None
    warnings: Sequence[str]
    recipe_origin: str | None = None

    @property
    def records(self) -> list[dict[str, Any]]:
        """The content of predictions.json."""
        return [record for sample in self.samples for record in sample.records]

    @property
    def results(self) -> str | None:
        """The path of predictions.json."""
        return self.output and str(Path(self.output, RESULTS))

    @property
    def images(self) -> list[str]:
        """The files that were drawn."""
        return [sample.image for sample in self.samples if sample.image]

    @property
    def _count(self) -> int:
        return len(self.samples)


@dataclass(frozen=True)
class Verification(Result):
    extra_keys = ("ok",)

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
