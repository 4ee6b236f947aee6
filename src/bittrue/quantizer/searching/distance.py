"""How far a model is from float, and how far is too far. docs/quantization.md gives the reasons."""

from dataclasses import dataclass
from typing import Literal

from bittrue.quantizer.searching.judge import Judge, Verdict

# Beyond the first of each pair a model is mended, and beyond the second it fails.
NEAR_POINTS, FAR_POINTS = 1, 3
MAP_POINTS = 2, 5  # for boxes, whose expected loss is two to three times the true one
NEAR_DB, FAR_DB = 16, 10
COLLAPSED_DB = 3

State = Literal["near", "noisy", "far"]
STATES: tuple[State, ...] = ("near", "noisy", "far")


@dataclass(frozen=True)
class Distance:
    state: State
    points: float | None  # of the task's metric that are expected to be lost, if there is a task
    metric: str | None
    sqnr_db: float | None  # of the worst part, where that counts
    part: str | None
    collapsed: dict[str, str]  # outputs, and how it shows

    def __str__(self) -> str:
        found = [f"output {name!r} has collapsed ({cause})" for name, cause in self.collapsed.items()][:1]
        if self.points is not None:
            found.append(f"an expected loss of {self.points:.1f} points of {self.metric}")
        if self.sqnr_db is not None:
            found.append(f"{self.sqnr_db:.1f} dB in {self.part}")
        return ", ".join(found)


class Gauge:
    """The task's answers decide. Outputs that no task explains are judged by SQNR, a part at a time."""

    def __init__(self, judge: Judge) -> None:
        self.judge, task = judge, judge.task
        self._drop = task.drop(judge.reference, None) if task else None
        explained = {info.name for info in task.outputs} if task else set()
        self._unexplained = [n for n in judge.compared if not task or n in {*judge.outputs} - explained]

    def __call__(self, verdict: Verdict) -> Distance:
        task, parts = self.judge.task, self.judge.by_part(verdict, self._unexplained)
        level = max(map(_by_sqnr, parts.values()), default=0)
        points = None
        if task and self._drop:
            points = max(self._drop.expected(verdict.inferences), 0)
            limits = MAP_POINTS if task.metric == "map" else (NEAR_POINTS, FAR_POINTS)
            lost = sum(not points <= limit for limit in limits)
            if not task.placed:  # of a few dozen classes, any noise changes one or two that were nearly tied
                parts[task.deciding] = -verdict.ranking_error
                lost = min(lost, _by_sqnr(-verdict.ranking_error))
            level = max(level, lost)
        collapsed = self._collapsed(verdict)
        worst = min(parts, key=parts.__getitem__, default=None)
        return Distance(
            "far" if collapsed else STATES[level],
            points,
            task.metric_name if task else None,
            parts[worst] if worst else None,
            worst,
            collapsed,
        )

    def _collapsed(self, verdict: Verdict) -> dict[str, str]:
        causes = {name: f"its SQNR is {db:.1f} dB" for name, db in verdict.sqnr.items() if db < COLLAPSED_DB}
        causes |= dict.fromkeys(verdict.constant, "it is the same for every sample")
        return {name: cause for name, cause in causes.items() if name in self.judge.compared}


def _by_sqnr(db: float) -> int:
    return (db < NEAR_DB) + (db < FAR_DB)
