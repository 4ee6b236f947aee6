"""What a user can ask of the quantizer."""

import difflib
import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Self, get_args

import onnx_ir as ir

from bittrue.core.errors import BittrueError
from bittrue.core.machine import cores
from bittrue.core.options import Quantizing, RangeMethod, keywords
from bittrue.graph.dataflow import incomparable
from bittrue.quantizer.default_precisions import before_logarithms, recurrent_precisions
from bittrue.quantizer.layers import Layer
from bittrue.quantizer.qdq.writer import EQUALIZED
from bittrue.quantizer.row_scales import attends, find_products, find_recurrent, find_tables
from bittrue.targets.profile import Precision, Profile, Rules, precision_named
from bittrue.verdict import Rule

EFFORTS = ("default", "fast")


@dataclass(frozen=True, kw_only=True)
class Settings(Quantizing):
    """The options, checked, with the target loaded and the threads counted."""

    target: Profile
    threads: int = 1
    label_offset: int = 0
    states: Collection[str] = ()  # the model's inputs that hold state
    searches: bool = True  # for layers to promote. Not where the samples are noise, or a budget has decided.

    @classmethod
    def of(cls, options: Quantizing, label_offset: int = 0) -> Self:
        threads = min(cores(), 8) if options.threads is None else options.threads
        resolved = keywords(Quantizing, options, target=Profile.load(options.target), threads=threads)
        return cls(**resolved, label_offset=label_offset)

    def __post_init__(self) -> None:
        for text in (self.precision, *(self.layer_precision or {}).values()):
            if text is not None:
                self._allowed(text)
        if self.effort not in EFFORTS:
            raise BittrueError(f"--effort is {self.effort!r}. Choose from {', '.join(EFFORTS)}.")
        if self.ranges not in (None, *get_args(RangeMethod)):
            raise BittrueError(
                f"--ranges is {self.ranges!r}. Choose from {', '.join(get_args(RangeMethod))}."
            )
        if not 50 < self.percentile <= 100:
            raise BittrueError(
                f"--percentile is {self.percentile}. Give one above 50 and up to 100, such as 99.99."
            )
        if self.max_drop is not None and not 0 <= self.max_drop <= 100:
            raise BittrueError(
                f"--max-drop is {self.max_drop}. Give points of the task's metric, from 0 to 100."
            )
        if self.min_sqnr is not None and not math.isfinite(self.min_sqnr):
            raise BittrueError(f"--min-sqnr is {self.min_sqnr}. Give a number of decibels, such as 30.")
        if self.row_scales and not self.rules.row_scales:
            other = "--plain" if self.plain else f"the target {self.target.name!r}"
            raise BittrueError(
                f"--row-scales cannot go with {other}, which has one scale for each tensor. Leave one out."
            )
        if self.threads < 1:
            raise BittrueError(f"--threads is {self.threads}. Give 1 or more.")

    @property
    def rules(self) -> Rules:
        if self.plain:
            return replace(
                self.target.rules, fused_activations=False, gated_activations=False, row_scales=False
            )
        return self.target.rules

    @property
    def rule(self) -> Rule:
        return Rule(self.max_drop, self.min_sqnr)

    @property
    def has_budget(self) -> bool:
        return self.max_drop is not None or self.min_sqnr is not None

    @property
    def promotes(self) -> bool:
        """Whether the self-check may promote layers, and not just name them."""
        return not self.plain and self.effort != "fast"

    def precisions(
        self, graph: ir.Graph, layers: Collection[ir.Node], *, calibrated: bool
    ) -> dict[ir.Node, Precision]:
        precision = self._allowed(self.precision or ("int8" if calibrated else "fp32"))
        chosen = dict.fromkeys(layers, precision)
        recurrent = self.recurrent_layers(graph)
        if calibrated and not self.precision and self.rules.row_scales and (self.states or recurrent):
            free = chosen.keys() - self._row_products(graph)
            chosen |= {
                node: own for node, own in recurrent_precisions(graph, self.states).items() if node in free
            }
        if calibrated and not self.plain and "fp32" in self.rules.precisions:
            chosen |= dict.fromkeys(before_logarithms(graph), "fp32")
        if calibrated and "fp32" in self.rules.precisions:
            # Rounding reorders what a selection gives, so no comparison could show these layers spoiled.
            reordered = incomparable(graph)
            chosen |= {node: "fp32" for node in chosen if node.outputs[0] in reordered}
        chosen |= self.overrides(graph)
        # A recurrent layer has one integer form: int8 weights, and 16 bits for each row that they multiply.
        return chosen | {n: "int16" if "int" in chosen[n] else "fp32" for n in recurrent if n in chosen}

    def recurrent_layers(self, graph: ir.Graph) -> dict[ir.Node, Layer]:
        """Those that can have integer weights, which takes a scale for each row."""
        return find_recurrent(graph) if self.rules.row_scales else {}

    def row_layers(self, graph: ir.Graph, *, calibrated: bool) -> dict[ir.Node, Layer]:
        """The layers that have a scale for each row in int8: those named, or all of a transformer's."""
        chosen = self._row_products(graph)
        if not chosen or "int8" not in map(self.precisions(graph, chosen, calibrated=calibrated).get, chosen):
            return {}
        products = {node: layer for node, layer in find_products(graph).items() if node in chosen}
        return products | dict(find_tables(graph))

    def _row_products(self, graph: ir.Graph) -> set[ir.Node]:
        products = find_products(graph)
        chosen = set(products) if self.rules.row_scales and attends(graph) else set()
        for glob in [self.row_scales] if isinstance(self.row_scales, str) else self.row_scales or ():
            if not (named := products.keys() & _matching(graph, glob, "--row-scales")):
                raise BittrueError(
                    f"--row-scales {glob!r} matches no Gemm or MatMul with constant float weights. "
                    "`bittrue inspect` lists the layers."
                )
            chosen |= named
        return chosen

    def overrides(self, graph: ir.Graph) -> dict[ir.Node, Precision]:
        """The nodes that `layer_precision` names, by their own name or an output's. The last match wins."""
        chosen: dict[ir.Node, Precision] = {}
        for glob, text in (self.layer_precision or {}).items():
            chosen |= dict.fromkeys(_matching(graph, glob, "--layer-precision"), self._allowed(text))
        return chosen

    def _allowed(self, text: str) -> Precision:
        try:
            precision = precision_named(text)
        except ValueError as error:
            raise BittrueError(f"{error}.") from error
        if precision not in (*self.target.rules.precisions, "fp32"):  # fp32 leaves a layer to the CPU
            raise BittrueError(
                f"the target {self.target.name!r} has no {precision}. "
                f"Choose from {', '.join(self.target.rules.precisions)}."
            )
        return precision


def _matching(graph: ir.Graph, glob: str, flag: str) -> list[ir.Node]:
    names = {node: [str(node.name), *(str(value.name) for value in node.outputs)] for node in graph}
    plain = glob.removesuffix(EQUALIZED)
    matches = [n for n, own in names.items() if plain in own or any(fnmatchcase(x, glob) for x in own)]
    if not matches:
        close = difflib.get_close_matches(glob, [own[0] for own in names.values()], 3, 0)
        raise BittrueError(
            f"{flag} {glob!r} matches no node or tensor. "
            f"The nearest are {', '.join(close)}; `bittrue inspect` lists the layers."
        )
    return matches
