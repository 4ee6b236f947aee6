"""Follows axes and elements through a graph, by what its operators prove."""

from bittrue.graph.axes.labels import OPERATORS, axis_map, picks_of
from bittrue.graph.axes.trace import Step, Trace, Track, locate, trace

__all__ = ["OPERATORS", "Step", "Trace", "Track", "axis_map", "locate", "picks_of", "trace"]
