"""The float model and its samples at each size that --dim lists."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from bittrue.data.adapting import resized
from bittrue.graph.edit import dims
from bittrue.graph.shape_variants import ShapeVariants
from bittrue.inference.sampling import Samples
from bittrue.quantizer.calibration.session import float_state


@dataclass(frozen=True)
class Variant:
    model: ir.Model
    where: str = ""  # as in "at time=16"; empty for the greatest sizes

    def fitted(self, samples: Samples) -> Samples:
        """Samples of the greatest size, cut to this one."""
        if not self.where:
            return samples
        shapes = {value.name: dims(value) for value in self.model.graph.inputs}
        inputs = [replace(info, shape=shapes[info.name]) for info in samples.dataset.feeder.inputs]
        dataset = resized(samples.dataset, inputs)
        return replace(samples, dataset=dataset, state=float_state(self.model, dataset), decoded={})


def variants_of(model: ir.Model, variants: ShapeVariants | None) -> Sequence[Variant]:
    """`model` is the greatest of them, and comes first."""
    return [Variant(model), *(_smaller(model, variants) if variants else ())]


def _smaller(model: ir.Model, variants: ShapeVariants) -> Iterator[Variant]:
    for values in itertools.product(*variants.values.values()):
        if (sizes := dict(zip(variants.values, values, strict=True))) != variants.greatest:
            listed = (f"{name}={size}" for name, size in sizes.items() if len(variants.values[name]) > 1)
            yield Variant(_sharing_weights(variants.at(sizes), model), f"at {', '.join(listed)}")


def _sharing_weights(model: ir.Model, other: ir.Model) -> ir.Model:
    for name, value in model.graph.initializers.items():
        ours, theirs = value.const_value, getattr(other.graph.initializers.get(name), "const_value", None)
        if ours and theirs and ours.dtype == theirs.dtype and np.array_equal(ours.numpy(), theirs.numpy()):
            value.const_value = theirs
    return model
