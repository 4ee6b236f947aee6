"""ONNX in: any exporter's model becomes one canonical form, as in docs/reference/import.md."""

from bittrue.core.facts import RECIPE_KEY
from bittrue.graph.constants import Constants
from bittrue.graph.importer import load
from bittrue.graph.read import Source, as_stored, stored_bytes

__all__ = ["RECIPE_KEY", "Constants", "Source", "as_stored", "load", "stored_bytes"]
