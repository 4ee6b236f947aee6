"""How far from float is too far. docs/reference/verdict.md gives the reasons for each limit."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from bittrue.tasks.drift import Drift
from bittrue.verdict.evidence import Evidence, Loss, SampleErrors

# Beyond the first of each pair, layers are promoted. Beyond the second, the build fails.
POINTS, COARSE_POINTS = (1, 3), (2, 5)
DB = 16, 10
WORST_DB = 10, 6  # of single samples
VARYING_DB = 12, 7
STREAM_DB, STREAM_SCORES_DB = (32, 25), (38, 25)  # errors come back through the state
CHANGED, STREAM_CHANGED = (0.08, 0.12), (0.02, 0.05)  # the share of an ArgMax's choices
COLLAPSED_DB = 3
REGRESSED_DB = 15  # from the self-check to the artifact

State = Literal["near", "noisy", "far"]
STATES: tuple[State, ...] = ("near", "noisy", "far")
_WORDS = {"near": "near float", "noisy": "noisy", "far": "far from float"}


class Check(NamedTuple):
    ok: bool
    text: str  # a sentence or two, with the way out of a failure


@dataclass(frozen=True)
class Verdict:
    checks: Sequence[Check]  # accuracy first

    @property
    def failures(self) -> list[str]:
        return list(dict.fromkeys(check.text for check in self.checks if not check.ok))

    @property
    def ok(self) -> bool:
        return not self.failures

    def __str__(self) -> str:
        first, *others = self.failures or [check.text for check in self.checks]
        return " ".join(
            [f"{'PASS' if self.ok else 'FAIL'}: {first}", *(x[:1].upper() + x[1:] for x in others)]
        )


@dataclass(frozen=True)
class Distance:
    """From float, by the worst of the evidence."""

    state: State
    points: float | None  # of the task's metric that are lost, if there is a task
    metric: str | None
    sqnr_db: float | None  # of the worst part, where that counts
    part: str | None
    collapsed: dict[str, str]  # outputs, and how it shows
    labelled: bool = False  # `points` were measured on labels
    changed: tuple[str, float] | None = None  # an output of choices, and the share of them
    where: str = ""

    def __str__(self) -> str:
        found = [f"output {name!r} has collapsed ({cause})" for name, cause in self.collapsed.items()][:1]
        if self.points is not None and self.labelled:
            side = "under" if self.points >= 0 else "over"
            found.append(f"{self.metric} {abs(self.points):.1f} points {side} float's")
        elif self.points is not None:
            found.append(f"an expected loss of {self.points:.1f} points of {self.metric}")
        if self.changed:
            found.append(f"{self.changed[1]:.1%} of {self.changed[0]!r} changed")
        if self.sqnr_db is not None:
            found.append(f"{self.sqnr_db:.1f} dB in {self.part}")
        return " ".join(filter(None, [", ".join(found), self.where]))

    @property
    def phrase(self) -> str:
        return f"{_WORDS[self.state]}, with {self}"


class _Reading(NamedTuple):
    level: int  # an index of STATES
    margin: float  # to the near limit
    db: float
    part: str


@dataclass(frozen=True)
class Rule:
    """The default limits, and those that the user has given."""

    max_drop: float | None = None  # replaces the limits, but for a collapse
    min_sqnr: float | None = None  # adds to them; for streams, replaces them

    def allows(self, drop: float) -> bool:
        return self.max_drop is None or drop <= self.max_drop

    def budget(self, drop: float, lost: str) -> Check:
        return Check(self.allows(drop), f"{lost}; --max-drop allows {self.max_drop:g}.")

    def floor(self, evidence: Sequence[Evidence]) -> list[Check]:
        """`min_sqnr`, for the worst output."""
        found = [
            (db, f"{name!r} {each.where}".strip()) for each in evidence for name, db in each.sqnr_db.items()
        ]
        if self.min_sqnr is None or not found:
            return []
        db, name = min(found)
        return [
            Check(db >= self.min_sqnr, f"output {name} has {db:.1f} dB; --min-sqnr needs {self.min_sqnr:g}.")
        ]

    def fails(self, distance: Distance) -> bool:
        return bool(distance.collapsed) or (distance.state == "far" and self.max_drop is None)

    def check(self, distance: Distance, samples: str, way_out: str) -> Check:
        found = f"on {samples}, the build is {distance.phrase}."
        return Check(False, f"{found} {way_out}") if self.fails(distance) else Check(True, found)

    def distance(self, evidence: Iterable[Evidence]) -> Distance:
        """The worst of them."""
        return max(
            map(self._distance, evidence),
            key=lambda d: (bool(d.collapsed), STATES.index(d.state), -(d.sqnr_db or 0)),
        )

    def consistent(self, built: Distance, checked: Distance) -> list[Check]:
        """On the calibration samples, the artifact must be about as near to float as its self-check found."""
        if built.state == "near" or built.sqnr_db is None or checked.sqnr_db is None:
            return []
        if built.sqnr_db > checked.sqnr_db - REGRESSED_DB:
            return []
        found = f"on the calibration samples, the artifact has {built}, but its self-check had {checked}."
        return [Check(False, f"{found} Look for the first bad tensor with `bittrue compare`.")]

    def _distance(self, evidence: Evidence) -> Distance:
        readings = [each for name, errors in evidence.parts.items() for each in _readings(name, errors)]
        readings += [each for drift in evidence.drifts for each in self._drifting(drift)]
        changed = {d.name: d.changed or 0 for d in evidence.drifts if d.judged_db is None} | {
            **evidence.changed
        }
        limits = STREAM_CHANGED if evidence.drifts else CHANGED
        levels = [_level(-share, _negated(limits)) for share in changed.values()]
        shown = list(readings)
        if evidence.losses:
            level, deciding = _task_level(evidence)
            levels.append(level)
            shown += [] if evidence.drifts else deciding
        collapsed = {n: f"its SQNR is {db:.1f} dB" for n, db in evidence.sqnr_db.items() if db < COLLAPSED_DB}
        collapsed |= dict.fromkeys(evidence.constant, "it is the same for every sample")
        level = max([*levels, *(reading.level for reading in readings)], default=0)
        loss, worst = evidence.losses[-1] if evidence.losses else None, max(shown, key=_badness, default=None)
        return Distance(
            "far" if collapsed else STATES[level],
            loss.points if loss else None,
            loss.metric if loss else None,
            worst.db if worst else None,
            worst.part if worst else None,
            collapsed,
            bool(loss and loss.labelled),
            max(changed.items(), key=lambda pair: pair[1], default=None),
            evidence.where,
        )

    def _drifting(self, drift: Drift) -> Iterator[_Reading]:
        if drift.judged_db is None:
            return
        limits: Sequence[float] = STREAM_DB if drift.changed is None else STREAM_SCORES_DB
        when = "late in the streams" if drift.late_db < drift.sqnr_db - 3 else "when streamed"
        limits = limits if self.min_sqnr is None else [self.min_sqnr] * 2
        yield _reading(drift.judged_db, limits, f"{drift.name!r} {when}")
        if drift.varying_db is not None and self.min_sqnr is None and drift.varying_db < VARYING_DB[0]:
            yield _reading(drift.varying_db, VARYING_DB, f"what varies of {drift.name!r}")


def _task_level(evidence: Evidence) -> tuple[int, list[_Reading]]:
    """A few near ties change under any noise. So a loss counts if it is sure, or if every sign agrees."""
    last, readings = evidence.losses[-1], []
    signs = [_lost(loss, loss.points) for loss in evidence.losses]
    # A stream's row may be audio and no class scores, and streams have stricter limits of their own.
    sure = _lost(last, last.least) if last.labelled or not evidence.drifts else 0
    if sure and last.labelled:  # chance does not explain it, so the measured loss counts in full
        sure = _lost(last, last.points)
    if evidence.deciding:
        name, errors = evidence.deciding
        readings.append(max(_by_band(name, errors, typical=True), key=_badness))
        signs.append(readings[0].level)
        if errors.worst_db < 0 and max(signs) and not evidence.drifts:
            return 2, [*readings, _Reading(2, -DB[0], errors.worst_db, f"{name} of the worst samples")]
    elif all(loss.labelled for loss in evidence.losses):
        signs.append(0)
    return max(min(signs), sure), readings


def _readings(name: str, errors: SampleErrors) -> Iterator[_Reading]:
    """A part's pooled figures, and the finer ones where they find more."""
    yield from _by_band(name, errors)
    finer = [_reading(errors.worst_db, WORST_DB, f"{name} of the worst samples")]
    if errors.varying_db is not None:
        finer.append(_reading(errors.varying_db, VARYING_DB, f"what varies of {name}"))
    yield from (reading for reading in finer if reading.level)


def _by_band(name: str, errors: SampleErrors, *, typical: bool = False) -> Iterator[_Reading]:
    for db, quiet in errors.by_band(typical=typical):
        yield _reading(db, DB, f"{name} of the quiet samples" if quiet else name)


def _reading(db: float, limits: Sequence[float], part: str) -> _Reading:
    return _Reading(_level(db, limits), db - limits[0], db, part)


def _badness(reading: _Reading) -> tuple[int, float]:
    return reading.level, -reading.margin


def _lost(loss: Loss, points: float) -> int:
    return _level(-points, _negated(COARSE_POINTS if loss.coarse else POINTS))


def _level(value: float, limits: Iterable[float]) -> int:
    """How many limits it is under. NaN is under all."""
    return sum(not value >= limit for limit in limits)


def _negated(limits: Iterable[float]) -> list[float]:
    return [-limit for limit in limits]
