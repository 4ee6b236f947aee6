"""Raising the cheapest layers to finer precisions until an accuracy budget holds."""

import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import onnx_ir as ir

from bittrue.core.errors import BittrueError
from bittrue.core.progress import track
from bittrue.quantizer.algorithms.planner import Method, Planner, Precisions
from bittrue.quantizer.calibration.samples import Samples
from bittrue.quantizer.calibration.variants import Variant
from bittrue.quantizer.costs import seconds
from bittrue.quantizer.qdq.plan import Plan
from bittrue.quantizer.search.ablation import finished_plan
from bittrue.quantizer.search.comparator import FloatComparator
from bittrue.quantizer.search.sensitivity import noise_alone
from bittrue.quantizer.settings import Settings
from bittrue.targets.profile import PRECISIONS, Precision
from bittrue.tasks import DropEstimator, needs

MARGIN_DB = 1  # the search aims this far above --min-sqnr, so that the confirmation rarely fails

Raise = tuple[ir.Node, Precision]


@dataclass(frozen=True)
class Budget:
    """What was asked, and what was found on the samples that were kept for confirming."""

    max_drop: float | None
    min_sqnr: float | None
    met: bool
    raised: int  # layers
    samples: int
    labelled: bool
    drop: float | None  # points of the task's main metric
    drop_interval: tuple[float, float] | None
    sqnr_db: float  # of the worst output
    metric: str | None = None  # the name of the one that `drop` is in


class Goal:
    """The budget, applied to one set of samples at one size."""

    def __init__(self, variant: Variant, samples: Samples, settings: Settings) -> None:
        self.settings = settings
        self.comparator = FloatComparator(variant, samples, settings.threads, settings.target)
        self.drop: DropEstimator | None = None
        self.labelled, self.doubts = False, list[str]()
        if settings.max_drop is None:
            return
        if (task := self.comparator.task) is None:
            raise BittrueError(
                f"--max-drop needs a model with {needs()}. For this one, set a floor on its outputs with "
                "--min-sqnr in its place, such as 30."
            )
        truth = task.read_labels(samples.dataset, settings.label_offset).subset(
            self.comparator.samples.indices
        )
        self.labelled, self.doubts = all(x is not None for x in truth.labels), list(truth.dataset.doubts)
        self.drop = task.policy.drop(self.comparator.reference, truth if self.labelled else None)

    def promising(self, plan: Plan, margin_db: float) -> bool:
        measured, settings = self.comparator.of(plan), self.settings
        if self.drop and settings.max_drop is not None:
            drop, doubt, expected = self.drop(measured.inferences)
            if not settings.rule.allows(max(expected, drop - doubt)):
                return False
        return settings.min_sqnr is None or min(measured.sqnr.values()) >= settings.min_sqnr + margin_db

    def confirm(self, plan: Plan, raised: int, promising: bool) -> Budget:
        measured, settings = self.comparator.of(plan), self.settings
        worst = min(measured.sqnr.values())
        met = promising and (settings.min_sqnr is None or worst >= settings.min_sqnr)
        drop = interval = metric = None
        if self.drop and self.comparator.task and settings.max_drop is not None:
            drop, doubt, _ = self.drop(measured.inferences)
            interval, metric = (drop - doubt, drop + doubt), self.comparator.task.metric_name
            met = met and settings.rule.allows(interval[0])
        count = len(self.comparator.samples.indices)
        return Budget(
            settings.max_drop,
            settings.min_sqnr,
            met,
            raised,
            count,
            self.labelled,
            drop,
            interval,
            worst,
            metric,
        )


def confirmed(goals: Sequence[Goal], plan: Plan, raised: int, promising: bool) -> Budget:
    """At the first size that misses the budget, or else at the greatest."""
    return min((goal.confirm(plan, raised, promising) for goal in goals), key=lambda budget: budget.met)


def meet_budget(
    planner: Planner,
    method: Method,
    start: Precisions,
    probe: FloatComparator,
    search: Sequence[Goal],
    confirmation: Sequence[Goal],
) -> tuple[Precisions, Plan, Budget]:
    """The cheapest precisions found that meet the budget, or else the finest."""
    ladder: list[Raise] = []

    @cache
    def plan(rung: int) -> Plan:
        return finished_plan(planner, method, {**start, **dict(ladder[:rung])})

    @cache
    def promising(rung: int, margin_db: float = MARGIN_DB) -> bool:
        return all(goal.promising(plan(rung), margin_db) for goal in search)

    def confirm(rung: int) -> Budget:
        believed = promising(rung) or promising(rung, 0)
        return confirmed(confirmation, plan(rung), len(dict(ladder[:rung])), believed)

    rung = 0
    if not promising(0) or not (budget := confirm(0)).met:
        ladder += _ladder(planner, method, start, probe, search[0].settings)
        top = len(ladder)
        found = bisect.bisect_left(range(top), True, min(1, top), key=promising)
        for rung in sorted({found, (found + top) // 2, top}):
            if (budget := confirm(rung)).met:
                break
    return {**start, **dict(ladder[:rung])}, plan(rung), budget


def _ladder(
    planner: Planner, method: Method, start: Precisions, probe: FloatComparator, settings: Settings
) -> list[Raise]:
    """Raises, those that remove the most noise for their time first. They stop short of all fp32."""
    pinned = settings.overrides(planner.model.graph)
    queue: list[tuple[float, int, int, Raise]] = []
    for index, (node, layer) in enumerate(
        track(planner.layers.items(), "Measuring each layer", len(planner.layers))
    ):
        finer = [p for p in planner.rules.precisions if PRECISIONS.index(p) > PRECISIONS.index(start[node])]
        time = {p: seconds(layer, p) for p in (start[node], *finer)}
        options = [p for i, p in enumerate(finer) if all(time[p] < time[q] for q in finer[i + 1 :])]
        if node in pinned or not options:
            continue
        noise = {p: noise_alone(planner, probe, method, node, p) for p in (start[node], *options)}
        now = start[node]
        while options:
            worth = {p: (noise[now] - noise[p]) / max(time[p] - time[now], 1e-12) for p in options}
            now = max(worth, key=worth.__getitem__)
            queue.append((-worth[now], index, PRECISIONS.index(now), (node, now)))
            options = options[options.index(now) + 1 :]
    ladder = [step for *_, step in sorted(queue)]
    final = {**start, **dict(ladder)}
    return ladder[:-1] if all(final[node] == "fp32" for node in planner.layers) else ladder
