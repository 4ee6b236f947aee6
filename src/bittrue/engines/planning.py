"""Compiling a model at each of its listed sizes, and finding which sizes may be padded."""

import hashlib
import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from bittrue import compiler
from bittrue.compiler.padding import UnprovedError, prove_padding
from bittrue.core import layouts
from bittrue.core.dims import UNPADDED, Sizes, is_mask
from bittrue.core.errors import BittrueError
from bittrue.core.limits import MAX_DIMS
from bittrue.graph.shape_variants import ShapeVariants
from bittrue.program import Program


def build_plans(model: ir.Model, variants: ShapeVariants | None, name: str) -> Program:
    """`model` is the variants's greatest, and both are as `compiler.load` gives them."""
    greatest = compiler.build(model, name=name)
    if variants is None:
        return greatest
    masked = {dim for port, axes in variants.axes.items() if is_mask(port) for dim in axes}
    varying = [
        dim for dim, sizes in variants.values.items() if len(sizes) > 1 or (dim in masked and sizes[0] > 1)
    ]
    if not varying:
        return greatest
    if len(variants.values) > MAX_DIMS:
        raise BittrueError(
            f"--dim names {len(variants.values)} sizes, and a model with plans keeps at most {MAX_DIMS}. "
            "Fix the others with --shape."
        )
    planner = _Planner(variants, greatest)
    grid = itertools.product(*(values[::-1] for values in variants.values.values()))
    plans = [
        greatest,
        *(planner.build(dict(zip(variants.values, sizes, strict=True))) for sizes in list(grid)[1:]),
    ]
    _check_alike(plans)
    _name_outputs(plans)
    reasons = {}
    for dim in varying:
        try:
            if greatest.pairs:
                raise UnprovedError("padding would run on into the state")
            axes = prove_padding(variants, dim, model.graph)
        except UnprovedError as error:
            reasons[dim] = str(error)
            continue
        for port in (port for plan in plans for port in plan.outputs):
            if own := axes.get(port.tensor.name):
                names = port.axes or [None] * len(port.tensor.shape)
                port.axes = tuple(dim if axis in own else name for axis, name in enumerate(names))
    facts = {**greatest.facts, layouts.SECTION: _common_layouts(plans), UNPADDED: reasons}
    return replace(greatest, smaller=plans[1:], padded=frozenset(varying - reasons.keys()), facts=facts)


class _Planner:
    def __init__(self, variants: ShapeVariants, greatest: Program) -> None:
        self._family, self._name = variants, greatest.name
        self._constants: dict[object, np.ndarray] = {}
        self._adopt(greatest)

    def build(self, sizes: Sizes) -> Program:
        try:
            return self._adopt(compiler.build(self._family.at(sizes), name=self._name))
        except BittrueError as error:
            where = " ".join(f"--dim {name}={size}" for name, size in sizes.items())
            raise type(error)(f"with {where}: {error}") from error

    def _adopt(self, plan: Program) -> Program:
        """Name its inputs' axes, and let it share the constants that it has in common with other plans."""
        for port in plan.inputs:
            port.axes = () if port.state else self._family.axes.get(port.tensor.name, ())
        for tensor in plan.constants():
            assert tensor.data is not None
            digest = hashlib.sha256(tensor.data.reshape(-1).view(np.uint8).data).digest()
            tensor.data = self._constants.setdefault((digest, tensor.dtype, tensor.data.shape), tensor.data)
        return plan


def _check_alike(plans: Sequence[Program]) -> None:
    def outline(plan: Program) -> dict[str, object]:
        ports = (*plan.inputs, *plan.outputs)
        return {p.tensor.name: p.tensor.shape if p.state else len(p.tensor.shape) for p in ports}

    first = outline(plans[0])
    for plan in plans[1:]:
        if differing := [name for name, _ in first.items() ^ outline(plan).items()]:
            raise BittrueError(
                f"--dim: {min(differing)!r} has another form at {plan.sizes} than at {plans[0].sizes}. "
                "Plans need the same inputs and outputs, with as many axes, and one shape of state. "
                "Compile each size alone."
            )


def _name_outputs(plans: Sequence[Program]) -> None:
    """An output's axis takes the name of the size that it equals in every plan, if that size varies.

    That only describes the plans. Where a padded output is cut comes from the proof.
    """
    sizes = [plan.sizes for plan in plans]
    names = {tuple(each[name] for each in sizes): name for name in sizes[0]}
    for ports in zip(*(plan.outputs for plan in plans), strict=True):
        along = zip(*(port.tensor.shape for port in ports), strict=True)
        axes = tuple(names.get(values) if len(set(values)) > 1 else None for values in along)
        for port in ports:
            port.axes = axes if any(axes) else ()


def _common_layouts(plans: Sequence[Program]) -> layouts.Section:
    """The greatest plan's, but for a name that import has made up, and that means another tensor in one."""
    kept = dict(layouts.layouts_in(plans[0].facts))
    for plan in plans[1:]:
        for name, own in layouts.layouts_in(plan.facts).items():
            present = (
                x for x in kept.get(name, ()) if isinstance(x, int) or x in own
            )  # a size of 1 is absent
            if layouts.joined(present) != own:
                kept.pop(name, None)
    return layouts.to_section(kept)
