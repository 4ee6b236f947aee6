"""What a .tflite file says of its inputs and outputs, as a recipe and facts.

bittrue's own files store both. Others may have TFLite's metadata, whose field numbers are those of
metadata_schema.fbs, and a zip archive of label files after the model.
"""

import io
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bittrue.core import facts, layouts, stated
from bittrue.core.stated import Statement
from bittrue.core.tflite.file import File, Subgraph, TensorRecord, refusing_damage
from bittrue.core.tflite.flatbuffer import Table

RECIPE_ENTRY = "bittrue.recipe"  # the recipe and facts, as an artifact stores them
CHANGES = "tflite"  # the section of those facts that lists the inputs which the writer changed
_ENTRY = "TFLITE_METADATA"
_ORIGIN = "its TFLite metadata"
_ULTRALYTICS = ("metadata.json", "temp_meta.txt")
_MOST_BYTES = 1 << 22  # of a packed file

# The schema's enumerations.
_IMAGE, _BOX, _NORMALIZATION, _GRAYSCALE, _LABELS = 2, 3, 1, 2, (2, 3)
_ORDERS = {  # by a box's type and the places of its four numbers
    (1, 0, 1, 2, 3): "xyxy",
    (1, 1, 0, 3, 2): "yxyx",
    (2, 0, 1, 2, 3): "xywh",
    (3, 0, 1, 2, 3): "cxcywh",
}
_NAMED = {"locat": "box", "box": "box", "categor": "class", "class": "class", "score": "score"}
_WRITTEN = ("box", "class", "score")  # by TFLite_Detection_PostProcess, before its count


@refusing_damage()
def properties(file: File) -> dict[str, str]:
    """The metadata that an ONNX model would have, with the recipe and the facts."""
    if RECIPE_ENTRY in file.metadata:
        text = file.metadata[RECIPE_ENTRY].tobytes().decode()
        recipe = facts.split(text)[0]
        parts = {facts.RECIPE_KEY: recipe, facts.FACTS_KEY: text[len(recipe) :]}
        return {key: part for key, part in parts.items() if part}
    found: dict[str, str] = {}
    names: list[str] = []
    if isinstance(listed := stated.parsed("".join(_packed(file, name) for name in _ULTRALYTICS)), dict):
        found = {str(key): str(value) for key, value in listed.items()}
        names = list(map(str, listed["names"].values())) if isinstance(listed.get("names"), dict) else []
        if (statement := stated.by_ultralytics(found)) and statement.task.get("head") == "yolov8":
            statement = replace(statement, task={**statement.task, "units": "fractions"})  # unlike its ONNX
        stated.record(found, statement)
    elif _ENTRY in file.metadata:
        main, described = file.subgraphs[0], Table.root(file.metadata[_ENTRY].tobytes(), b"M001").tables(3)
        inputs, outputs = (described[0].tables(side) if described else [] for side in (2, 3))
        labels = [name for output in outputs for name in _label_files(output)[:1]]
        if len(inputs) == len(main.inputs) == 1 and (image := _image(main.inputs[0], inputs[0])):
            stated.record(found, replace(image, task=_task(main, outputs, bool(labels))))
        lines = _packed(file, labels[0]).splitlines() if len(labels) == 1 else []
        names = ["" if line.strip() == "???" else line.strip() for line in lines]  # COCO's unused numbers
    facts.store_facts(found, outputs={"names": names} if names else {})
    return found


def changes(metadata: Mapping[str, str]) -> Mapping[str, Sequence[str]]:
    """The inputs that bittrue made `channels_last`, and those that were `uint8`."""
    section = facts.stored_facts(metadata).get(CHANGES, {})
    return {key: names for key, names in section.items() if isinstance(names, list)}


def in_own_layout(metadata: Mapping[str, str]) -> dict[str, str]:
    """For the file's own ports and tensors, and not for the model that bittrue wrote it from."""
    own = dict(metadata)
    if changes(own).get("channels_last") and facts.RECIPE_KEY in own:
        own[facts.RECIPE_KEY] = own[facts.RECIPE_KEY].replace('layout = "nchw"', 'layout = "nhwc"')
    facts.store_facts(own, **{CHANGES: {}, layouts.SECTION: {}})
    return own


def _image(port: TensorRecord, described: Table) -> Statement | None:
    """How the Task Library feeds this input, if it is an image."""
    if not (image := described.table(3).variant(0, _IMAGE)) or len(port.shape) != 4:
        return None
    found = [options for unit in described.tables(4) if (options := unit.variant(0, _NORMALIZATION))]
    if port.type == "uint8":  # it takes the pixels as they are, whatever they stand for
        own = port.quantization
        mean, std = (own.zero_point, 1 / own.scale) if own else (np.zeros(1), np.ones(1))
    elif found:
        mean, std = (found[0].array(field, np.float32) for field in (0, 1))
    else:
        return Statement(_ORIGIN, fault="its image has no NormalizationOptions")
    if not {mean.size, std.size} <= {1, 3} or not np.isfinite([*mean, *std]).all() or std.min() <= 0:
        return Statement(
            _ORIGIN, fault="its NormalizationOptions are not one or three numbers, with std over 0"
        )
    numbers = {key: [float(str(x)) for x in values] for key, values in (("mean", mean), ("std", std))}
    color = "gray" if image.scalar(0, "b") == _GRAYSCALE or port.shape[3] == 1 else "rgb"
    return Statement(_ORIGIN, {"color": color, **numbers, "antialias": False})


def _task(main: Subgraph, outputs: Sequence[Table], labelled: bool) -> dict[str, Any]:
    """A detector's or a segmenter's. A classifier needs none."""
    if len(outputs) == 1 and labelled and outputs[0].table(3).variant(0, _IMAGE):
        return {"kind": "segment"}
    boxes = [box for output in outputs if (box := output.table(3).variant(0, _BOX))]
    if len(boxes) != 1 or len(outputs) != len(main.outputs):
        return {}
    # Names are free text, so the operator that wrote an output knows better.
    ends = (op.outputs for op in main.operators if op.code == "TFLite_Detection_PostProcess")
    roles = dict(zip(next(ends, ()), _WRITTEN, strict=False)) or {
        record: role
        for record, output in zip(main.outputs, outputs, strict=True)
        for word, role in _NAMED.items()
        if output.text(0).lower().startswith(word)
    }
    columns = [roles[record] for record in main.outputs if record in roles]
    order = _ORDERS.get((boxes[0].scalar(1, "b"), *(boxes[0].ints(0) or range(4))))
    if sorted(columns) != [*_WRITTEN] or order is None:
        return {}
    units = "pixels" if boxes[0].scalar(2, "b") else "fractions"
    return {"kind": "detect", "head": "boxes", "columns": columns, "order": order, "units": units}


def _label_files(output: Table) -> list[str]:
    """One for each language, and the first is the default."""
    return [each.text(0) for each in output.tables(6) if each.scalar(2, "b") in _LABELS]


def _packed(file: File, name: str) -> str:
    """A text from the archive. Tools that rewrite a model drop the archive, and it is then empty."""
    try:
        archive = zipfile.ZipFile(io.BytesIO(file.content))
    except Exception:  # weights can look like the end of one
        return ""
    if name not in archive.namelist():
        return ""
    try:
        with archive.open(name) as member:
            content = member.read(_MOST_BYTES + 1)
    except Exception as error:  # each method of compression raises its own kinds
        raise ValueError(f"its packed file {name!r} cannot be read: {error}") from error
    if len(content) > _MOST_BYTES:
        raise ValueError(f"its packed file {name!r} has over {_MOST_BYTES:,} bytes")
    return content.decode("utf-8-sig", errors="replace")
