"""`bittrue.quantize`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace

from bittrue import graph, quantizer
from bittrue.data import Data, Recipe, RecipeLike, open_dataset
from bittrue.data.labels import Labels
from bittrue.engines.base import TensorInfo
from bittrue.errors import BittrueError
from bittrue.files import StrPath
from bittrue.graph.edit import dims
from bittrue.quantizer import Quantized, RangeMethod, Settings
from bittrue.targets.profile import Profile

__all__ = ["Quantized", "quantize"]


def quantize(
    model: graph.Source,
    calibration: Data | None = None,
    *,
    preprocess: RecipeLike | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    batch: int | None = None,
    outputs: Sequence[str] | None = None,
    precision: str | None = None,
    layer_precision: Mapping[str, str] | None = None,
    effort: str = "default",
    ranges: RangeMethod | None = None,
    percentile: float = 99.999,
    max_drop: float | None = None,
    min_sqnr: float | None = None,
    labels: Labels | None = None,
    classes: StrPath | None = None,
    label_offset: int = 0,
    sensitivity: bool = False,
    target: StrPath | Profile = "host",
    limit: int | None = None,
    channels_last: bool | None = None,
    threads: int | None = None,
) -> Quantized:
    """Quantize `model` to standard QDQ ONNX. docs/quantization.md describes each argument.

    `precision` is int8 when there is `calibration` data, and fp32 otherwise. A model that is quantized
    already is returned as it is. Look at the result's `ok` and `warnings`: a poor result raises nothing.
    """
    settings = Settings(
        Profile.load(target),
        ("fp32" if calibration is None else "int8") if precision is None else precision,
        layer_precision or {},
        effort,
        ranges,
        percentile,
        max_drop,
        min_sqnr,
        label_offset,
        sensitivity,
        min(os.cpu_count() or 1, 8) if threads is None else threads,
    )
    loaded = graph.load(model, shapes=shapes, batch=batch, outputs=outputs)
    stored = loaded.metadata_props.get(graph.RECIPE_KEY)
    recipe = (
        Recipe.load(preprocess) if preprocess is not None else Recipe.from_toml(stored) if stored else None
    )
    if recipe is not None:
        loaded.metadata_props[graph.RECIPE_KEY] = recipe.to_toml()
    files: list[object] = [model, preprocess, target]

    if quantizer.is_quantized(loaded):
        changes = layer_precision or settings.has_budget or sensitivity or not settings.target.is_host
        if changes or precision not in (None, "int8"):
            raise BittrueError(
                "the model is quantized already, and its weights and scales are kept as they are. "
                "For another precision, a budget, a target or sensitivity, start from the float model."
            )
        unused = ["the model is quantized already, so it was left as it is and the calibration data unused."]
        return Quantized(
            loaded, None, settings.target, warnings=unused * (calibration is not None), inputs=files
        )

    dataset = None
    if calibration is not None:
        inputs = [TensorInfo(str(v.name), dims(v), v.dtype.numpy()) for v in loaded.graph.inputs if v.dtype]
        dataset = open_dataset(
            calibration,
            inputs,
            recipe=recipe,
            labels=labels,
            classes=classes,
            limit=limit,
            channels_last=channels_last,
        )
        files += dataset.paths
    return replace(quantizer.quantize(loaded, dataset, settings), inputs=files)
