"""`export`: preprocessed inputs as raw files, for a chip that bittrue cannot drive."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bittrue.api.requests import ExportRequest, takes
from bittrue.core.errors import BittrueError
from bittrue.core.files import scratch_folder, writing
from bittrue.core.float_modes import default_float_modes
from bittrue.core.options import Loading, keywords
from bittrue.core.progress import track
from bittrue.core.text import printable, to_json
from bittrue.data.feeder import data_axes
from bittrue.data.labels import as_classes
from bittrue.engines import Runner
from bittrue.evaluation.dumps import checked_scale, raw_type
from bittrue.evaluation.opening import samples_for
from bittrue.evaluation.results import Export
from bittrue.inference.loop import each_row
from bittrue.tasks import has_class_labels

# On float64, where adding a half to a float32 is exact.
ROUNDINGS: dict[str, Callable[[NDArray[Any]], NDArray[Any]]] = {
    "half-even": np.rint,
    "half-away": lambda x: np.trunc(x + np.copysign(0.5, x)),
    "half-up": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "truncate": np.trunc,
}


@takes(ExportRequest)
@default_float_modes()
def export(request: ExportRequest) -> Export:
    """Write each sample to `output`/00000.bin..., with labels.txt, samples.txt and export.json.

    With a `scale`, a value is round(x / scale) + zero_point, clamped to `dtype` (default int8).
    `layout` is that of the files, "nchw" or "nhwc"; by default, the model's.
    """
    dtype, scale, zero_point = request.dtype, request.scale, request.zero_point
    rounding, layout = request.rounding, request.layout
    if rounding not in ROUNDINGS:
        raise BittrueError(f"there is no rounding {rounding!r}. Choose from {', '.join(ROUNDINGS)}.")
    if layout not in (None, "nchw", "nhwc"):
        raise BittrueError(f"there is no layout {layout!r}. Choose nchw or nhwc.")
    kind = raw_type(dtype or "int8") if dtype or scale is not None else None
    if (kind is not None and kind.kind in "iu") != (scale is not None) or (zero_point and scale is None):
        raise BittrueError(
            "an integer --dtype, --scale and --zero-point go together. Give a scale, or floats."
        )
    if scale is not None:
        checked_scale(scale, zero_point)
    folder, last = Path(request.output), None if layout is None else layout == "nhwc"
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise BittrueError(f"{folder} is not an empty folder. Choose another, so that no old sample stays.")
    with Runner(request.source, **keywords(Loading, request)) as runner:
        dataset = samples_for(request.data, runner, request, labels=request.labels, classes=request.classes)
    classified = has_class_labels(dataset, runner.outputs)
    dataset = as_classes(dataset) if classified else dataset

    moved = runner.facts.get("tflite", {}).get("channels_last", ())  # the file's layout is not the model's
    with writing(folder), _staging(folder) as staged:
        clipped = total = 0
        for index, feeds in track(each_row(dataset), "Exporting", len(dataset)):
            arrays = {}
            for info in runner.inputs:
                as_stored = layout != "nchw" and info.name in moved
                array = feeds[info.name].transpose((0, 2, 3, 1) if as_stored else data_axes(info.shape, last))
                if kind is not None and scale is not None:
                    array, outside = _quantized(array, kind, scale, zero_point, rounding)
                    clipped += outside
                arrays[info.name] = array if kind is None else array.astype(kind)
                total += array.size
            (staged / f"{index:05d}.bin").write_bytes(b"".join(array.tobytes() for array in arrays.values()))
        labelled = classified and all(entry.label is not None for entry in dataset.entries)
        shapes = {name: array.shape for name, array in arrays.items()}
        types = ", ".join(dict.fromkeys(array.dtype.name for array in arrays.values()))
        result = Export(
            str(folder),
            len(dataset),
            labelled,
            shapes,
            types,
            scale,
            zero_point,
            rounding,
            clipped / total,
            dataset.warnings,
        )
        texts = {"samples.txt": [entry.name for entry in dataset.entries]}
        if labelled:
            texts["labels.txt"] = [str(entry.label) for entry in dataset.entries]
        for name, lines in texts.items():
            (staged / name).write_text("".join(f"{printable(line)}\n" for line in lines), "utf-8")
        (staged / "export.json").write_text(to_json(result.summary()), "utf-8")
    return result


@contextmanager
def _staging(folder: Path) -> Iterator[Path]:
    """An empty folder that becomes `folder` if the block succeeds."""
    folder = folder.resolve()
    with scratch_folder(folder.parent) as staged:
        yield staged
        if folder.exists():
            folder.rmdir()  # Windows replaces no folder, however empty
        staged.replace(folder)


def _quantized(
    array: NDArray[Any], kind: np.dtype[Any], scale: float, zero_point: int, rounding: str
) -> tuple[NDArray[Any], int]:
    ratio = np.nan_to_num(array.astype(np.float32) / np.float32(scale)).astype(np.float64)
    steps = ROUNDINGS[rounding](ratio) + zero_point
    clamped = steps.clip(np.iinfo(kind).min, np.iinfo(kind).max)
    return clamped, int((clamped != steps).sum())
