"""One model at each of the sizes that --dim lists."""

import functools
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any, Self

import onnx_ir as ir

from bittrue.core.dims import Axes, Dims, Sizes, listed
from bittrue.core.errors import BittrueError
from bittrue.graph import importer
from bittrue.graph.read import DECLARED, Source, as_stored


@dataclass(frozen=True)
class ShapeVariants:
    values: dict[str, tuple[int, ...]]  # of each named size, from the least
    axes: dict[str, Axes]  # of each input that has one
    at: Callable[[Sizes], ir.Model]
    plain: Callable[[Sizes, Collection[str]], ir.Model]  # before any rewrite or change, in those operators

    @property
    def is_single(self) -> bool:
        return all(len(values) == 1 for values in self.values.values())

    @property
    def greatest(self) -> Sizes:
        return {name: values[-1] for name, values in self.values.items()}

    def listing(self, dims: Dims | None) -> Self:
        """With other values for these of its names."""
        if unknown := (dims or {}).keys() - self.values.keys():
            raise BittrueError(
                f"--dim: the model has no size named {min(unknown)!r}. "
                f"Its names are {', '.join(map(repr, self.values))}."
            )
        return replace(self, values=listed({**self.values, **(dims or {})}))

    def then(self, change: Callable[[ir.Model], ir.Model]) -> Self:
        return replace(self, at=lambda sizes: change(self.at(sizes)))


def load_variants(
    load: Callable[..., ir.Model], source: Source, **options: Any
) -> tuple[ir.Model, ShapeVariants | None]:
    """What `load` gives, which is the model at its greatest sizes, and a way to the others."""
    model, values = load(source, **options), listed(options.get("dims"))
    declared = {str(value.name): value.meta.get(DECLARED, ()) for value in model.graph.inputs}
    axes = {
        name: tuple(size if size in values else None for size in sizes)
        for name, sizes in declared.items()
        if not values.keys().isdisjoint(sizes)
    }
    # A name is of no account if --outputs or --const took away the inputs that had it.
    used = {name: values[name] for names in axes.values() for name in names if name}
    if not used:
        return model, None
    stored = functools.cache(lambda: as_stored(source))

    def plain(sizes: Sizes, supported: Collection[str]) -> ir.Model:
        given: dict[str, Any] = options | {"dims": values | sizes}
        return importer.load(stored(), **given, supported=supported, plain=True)

    return model, ShapeVariants(
        used, axes, lambda sizes: load(source, **options | {"dims": values | sizes}), plain
    )
