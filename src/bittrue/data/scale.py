"""Samples on another scale than the one that a model was calibrated for, as 0..1 is for 0..255."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bittrue.data.dataset import Dataset, SampleError
from bittrue.engines.base import TensorInfo

Range = tuple[float, float]

SAMPLES, VALUES = 16, 1 << 16  # that are looked at, from all over the data; and from each
UNLIKE = 4  # the ratio of two ranges' widths
OUTSIDE = 0.25  # the share of values that a range may miss

_ALIKE = "Prepare both sets of samples in the same way."


def ranges_of(dataset: Dataset) -> dict[str, Range]:
    return {name: (float(x.min()), float(x.max())) for name, x in _values(dataset).items()}


def input_ranges(inputs: Sequence[TensorInfo]) -> dict[str, Range]:
    """What each 8-bit input can hold. A 16-bit one has room to spare, and says little."""
    ends = {
        i.name: i.dequantize(np.array([0, 255])) for i in inputs if i.scale and i.stored_dtype == np.uint8
    }
    return {name: (float(low), float(high)) for name, (low, high) in ends.items()}


def scale_checked(dataset: Dataset, inputs: Sequence[TensorInfo]) -> Dataset:
    """With a warning for each input that is on another scale."""
    found = scale_warnings(dataset, input_ranges(inputs)) + _clipping_warnings(dataset, inputs)
    return replace(dataset, sample_warnings=[*dataset.sample_warnings, *found]) if found else dataset


def scale_warnings(dataset: Dataset, calibrated: Mapping[str, Range]) -> list[str]:
    found = []
    for name, x in _values(dataset).items() if calibrated else ():
        if name not in calibrated:
            continue
        (low, high), least, most = calibrated[name], float(x.min()), float(x.max())
        # Every quantized range holds zero, so widths are measured with it.
        narrow, wide = sorted([max(high, 0) - min(low, 0), max(most, 0) - min(least, 0)])
        margin = (high - low) / 100
        if wide > UNLIKE * narrow or np.mean((x < low - margin) | (x > high + margin)) > OUTSIDE:
            found.append(
                f"input {name!r} was calibrated for {low:.3g} to {high:.3g}, but in {dataset.source} it runs "
                f"from {least:.3g} to {most:.3g}. {_ALIKE}"
            )
    return found


def _clipping_warnings(dataset: Dataset, inputs: Sequence[TensorInfo]) -> list[str]:
    """For 16-bit inputs, of which only the ends tell anything."""
    wide = {i.name: i for i in inputs if i.scale and i.stored_dtype == np.int16}
    found = []
    for name, x in _values(dataset).items() if wide else ():
        if name in wide:
            low, high = wide[name].dequantize(np.array([-32768, 32767]))
            if np.mean((x < low) | (x > high)) > OUTSIDE:
                found.append(
                    f"input {name!r} was calibrated for less than {low:.3g} to {high:.3g}, but in "
                    f"{dataset.source} it runs from {x.min():.3g} to {x.max():.3g}. {_ALIKE}"
                )
    return found


def _values(dataset: Dataset) -> dict[str, NDArray[Any]]:
    """Some finite values of each float input. A few frames would tell nothing of a stream's level."""
    parts: dict[str, list[NDArray[Any]]] = {}
    random, count = np.random.default_rng(0), min(SAMPLES, len(dataset)) if dataset.independent else 0
    for step in range(count):
        with suppress(SampleError):  # whoever reads them all reports it
            for name, x in dataset[step * len(dataset) // count].feeds.items():
                some = x.ravel() if x.size <= VALUES else random.choice(x.ravel(), VALUES)
                if x.dtype.kind == "f" and np.isfinite(some).any():
                    parts.setdefault(name, []).append(some[np.isfinite(some)])
    return {name: np.concatenate(each) for name, each in parts.items()}
