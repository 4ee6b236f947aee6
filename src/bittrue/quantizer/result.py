"""What quantizing returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from bittrue.backends import formats
from bittrue.core.facts import failures_of, stored_facts
from bittrue.core.files import StrPath, refuse_overwrite, replacing
from bittrue.core.results import Result
from bittrue.graph.edit import serialized
from bittrue.graph.shape_variants import ShapeVariants
from bittrue.program.bounds import Bound
from bittrue.quantizer.search.ablation import Step
from bittrue.quantizer.search.auto_precision import SelfCheck
from bittrue.quantizer.search.budget import Budget
from bittrue.quantizer.search.sensitivity import Sensitivity
from bittrue.targets.profile import Precision, Profile
from bittrue.verdict.stored import refuse_to_spoil


@dataclass(frozen=True)
class LayerChoice:
    name: str
    precision: Precision
    macs: int
    bound: Bound | None  # None where no kernel would use one
    raised: bool = False  # promoted, by the default or for a budget
    row_scales: bool = False  # each row of its input, or of its table, has a scale


@dataclass(frozen=True)
class Measurement:
    """The result beside the float model, on calibration samples that were held out from fitting."""

    samples: int
    held_out: bool  # false only if there was one sample
    sqnr_db: dict[str, float]  # by output
    agreement: float | None  # with float's answers, if the model has a task
    answer: str | None = None  # what those are: "top class"


@dataclass(frozen=True)
class Quantized(Result):
    """A quantized model, with what was chosen for it and how far it is from float."""

    extra_keys = ("ok", "target=target.name", "caveat")

    model: ir.Model = field(repr=False)  # in QDQ form
    reference: ir.Model | None = field(repr=False)  # in float, with the same equalized tensors
    target: Profile
    layers: Sequence[LayerChoice] = ()
    steps: Sequence[Step] = ()
    measured: Measurement | None = None
    sensitivity: Sequence[Sensitivity] = ()
    budget: Budget | None = None
    warnings: Sequence[str] = ()
    # The files that `save` must not replace.
    inputs: Sequence[object] = field(default=(), repr=False)
    self_check: SelfCheck | None = None
    output: str | None = None  # where `quantize` saved it
    # Writes the same decisions into the float model at other sizes. None if nothing was changed.
    applied_to: Callable[[ir.Model], ir.Model] | None = field(default=None, repr=False)
    variants: "ShapeVariants | None" = field(
        default=None, repr=False
    )  # `model` at each size that --dim lists
    recipe_origin: str | None = None  # that of the calibration samples

    @property
    def failures(self) -> list[str]:
        return failures_of(stored_facts(self.model.metadata_props))

    @property
    def ok(self) -> bool:
        """False if the model is far from float or the budget was missed, now or when it was quantized."""
        return not self.failures

    @property
    def caveat(self) -> str | None:
        return formats.caveat(self.target)

    def save(self, path: StrPath) -> None:
        """Write the target's own file if `path` has its suffix, and otherwise QDQ ONNX."""
        own = formats.written_to(path, self.target)
        refuse_overwrite(path, *self.inputs)
        refuse_to_spoil(path, ok=self.ok)
        with replacing(path) as scratch:
            scratch.write_bytes(
                formats.export(self.model, self.target).content if own else serialized(self.model)
            )
