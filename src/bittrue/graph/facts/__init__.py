"""Settling a model's facts from what it states and what its graph proves."""

import onnx_ir as ir

from bittrue.core import stated
from bittrue.core.facts import store_facts, stored_facts
from bittrue.graph.facts import axes, outputs, recipe, text

# Each takes the model, the folder of its config files and its section as stored, and returns the section.
_SECTIONS = {"axes": axes.settle, "outputs": outputs.settle, "text": text.settle}


def settle(model: ir.Model, source: object) -> None:
    """`model` is in canonical form, or as its file has it. `source` is what it was read from."""
    folder = recipe.folder_of(source)
    stated.record(model.metadata_props, recipe.statement_of(model, folder))
    stored = stored_facts(model.metadata_props)
    found = {name: find(model, folder, stored.get(name, {})) for name, find in _SECTIONS.items()}
    store_facts(model.metadata_props, **found)
