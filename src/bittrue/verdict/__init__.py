"""Whether a build is fit for use: the evidence, and the one rule that judges it."""

from bittrue.verdict.evidence import Evidence, Loss, SampleErrors
from bittrue.verdict.rule import STATES, Check, Distance, Rule, Verdict

__all__ = ["STATES", "Check", "Distance", "Evidence", "Loss", "Rule", "SampleErrors", "Verdict"]
