"""The policy for an accuracy budget: promoting the cheapest layers until --max-drop and --min-sqnr hold."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from bittrue.core.errors import BittrueError
from bittrue.inference.sampling import Samples
from bittrue.quantizer.calibration.variants import Variant
from bittrue.quantizer.search.candidate import Candidate
from bittrue.quantizer.search.comparator import FloatComparator
from bittrue.quantizer.search.promotion import Policy, Promotion, Ranking, promote
from bittrue.quantizer.settings import Settings
from bittrue.tasks import DropEstimator, needs

CONFIRMING = 0.3, 1000  # the share of the samples that is set aside to confirm the result, and the most
SEARCHING = 300  # the most batches on which a candidate is tried
RANKING = 8  # and on which the layers are ranked
MARGIN_DB = 1  # the search aims this far above --min-sqnr, so that the confirmation rarely fails


@dataclass(frozen=True)
class Budget:
    """What was asked, and what was found on the samples that were kept for confirming."""

    max_drop: float | None
    min_sqnr: float | None
    met: bool
    raised: int  # the number of promoted layers
    samples: int
    labelled: bool
    drop: float | None  # points of the task's main metric
    drop_interval: tuple[float, float] | None
    sqnr_db: float  # of the worst output
    metric: str | None = None  # the name of the one that `drop` is in


class _Goal:
    """The budget, applied to one set of samples at one size."""

    def __init__(self, variant: Variant, samples: Samples, settings: Settings) -> None:
        self.settings = settings
        self.comparator = FloatComparator(variant, samples, settings.threads, settings.target)
        self.drop: DropEstimator | None = None
        self.labelled, self.warnings = False, list[str]()
        if settings.max_drop is None:
            return
        if (task := self.comparator.task) is None:
            raise BittrueError(
                f"--max-drop needs a model with {needs()}. For this one, set a floor on its outputs with "
                "--min-sqnr in its place, such as 30."
            )
        truth = task.read_labels(samples.dataset, settings.label_offset).subset(self.comparator.samples.rows)
        self.labelled, self.warnings = (
            all(x is not None for x in truth.labels),
            list(truth.dataset.label_warnings),
        )
        self.drop = task.policy.drop(self.comparator.reference, truth if self.labelled else None)

    def seems_met(self, candidate: Candidate, margin_db: float) -> bool:
        measured, settings = self.comparator.of(candidate), self.settings
        if self.drop and settings.max_drop is not None:
            drop, margin, expected = self.drop(measured.inferences)
            if not settings.rule.allows(max(expected, drop - margin)):
                return False
        return settings.min_sqnr is None or min(measured.sqnr.values()) >= settings.min_sqnr + margin_db

    def confirm(self, candidate: Candidate, promoted: int, seems_met: bool) -> Budget:
        measured, settings = self.comparator.of(candidate), self.settings
        worst = min(measured.sqnr.values())
        met = seems_met and (settings.min_sqnr is None or worst >= settings.min_sqnr)
        drop = interval = metric = None
        if self.drop and self.comparator.task and settings.max_drop is not None:
            drop, margin, _ = self.drop(measured.inferences)
            interval, metric = (drop - margin, drop + margin), self.comparator.task.metric_name
            met = met and settings.rule.allows(interval[0])
        asked, count = (settings.max_drop, settings.min_sqnr), len(self.comparator.samples.rows)
        return Budget(*asked, met, promoted, count, self.labelled, drop, interval, worst, metric)


class BudgetSearch:
    """Sets some of `samples` aside to confirm its result. The rest, in `self.samples`, may be fitted to."""

    def __init__(self, variants: Sequence[Variant], samples: Samples, settings: Settings) -> None:
        if len(samples.rows) < 3:
            raise BittrueError(
                "a budget needs samples to fit, search and confirm on. Give at least 3; hundreds are best."
            )
        self.samples, confirming = samples.split(*CONFIRMING)
        self._searching, self._confirming = (
            [_Goal(variant, each, settings) for variant in variants]
            for each in (self.samples.spread(SEARCHING), confirming)
        )
        self._settings, self.warnings = settings, self._searching[0].warnings

    def meet(self, start: Candidate, held_out: FloatComparator) -> tuple[Candidate, Budget]:
        """The cheapest candidate found that meets the budget, or else the finest."""
        planner = start.planner

        @cache
        def seems_met(candidate: Candidate, margin_db: float = MARGIN_DB) -> bool:
            return all(goal.seems_met(candidate, margin_db) for goal in self._searching)

        def not_all_float(steps: Sequence[Promotion]) -> bool:
            floats = {node for step in steps for node, to in step.layers.items() if to == "fp32"}
            return any(node not in floats and start.precisions[node] != "fp32" for node in planner.layers)

        if seems_met(start) and (budget := self.confirm(start, start)).met:
            return start, budget
        pinned = self._settings.overrides(planner.model.graph)
        ranking = Ranking(start, planner.rules.precisions, pinned, held_out, RANKING)
        batches = sum(len(goal.comparator.samples) for goal in self._searching)
        for candidate in promote(ranking, Policy(not_all_float, seems_met, batches)):
            budget = self.confirm(candidate, start, seems_met(candidate) or seems_met(candidate, 0))
            if budget.met:
                break
        return candidate, budget

    def confirm(self, candidate: Candidate, start: Candidate, seems_met: bool = True) -> Budget:
        """At the first size that misses the budget, or else at the greatest."""
        promoted = len(candidate.changes_from(start))
        found = (goal.confirm(candidate, promoted, seems_met) for goal in self._confirming)
        return min(found, key=lambda budget: budget.met)
