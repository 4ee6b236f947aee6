"""Which axes of which tensors run along an axis of the inputs, as the graph's operators prove it."""

from bittrue.graph.axes.forms import OPERATORS, picks_of
from bittrue.graph.axes.trace import Step, Trace, Track, trace

__all__ = ["OPERATORS", "Step", "Trace", "Track", "picks_of", "trace"]
