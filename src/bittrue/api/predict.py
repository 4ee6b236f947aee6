"""`predict`: a model's answers, drawn on the images and written as JSON."""

import io
import json
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from PIL import Image, PngImagePlugin

from bittrue.api.requests import PredictRequest, takes
from bittrue.core.errors import BittrueError
from bittrue.core.files import StrPath, parts_of, refuse_foreign, refuse_overwrite, replacing_in
from bittrue.core.float_modes import default_float_modes
from bittrue.core.progress import track
from bittrue.data import Dataset
from bittrue.data.dataset import SampleError, blaming
from bittrue.data.sources import checked
from bittrue.data.tables import composed
from bittrue.evaluation import scorer
from bittrue.evaluation.opening import samples_for
from bittrue.evaluation.results import RESULTS, Predictions, Shown
from bittrue.evaluation.scorer import Scorer
from bittrue.inference import Pool, Source
from bittrue.inference.loop import chunks, map_jobs
from bittrue.tasks import GroundTruth

_COMMENT = "drawn by bittrue predict"  # in each image, so that a later run knows which it may replace
_MAX_NAME_BYTES = 255


@takes(PredictRequest)
@default_float_modes()
def predict(request: PredictRequest) -> Predictions:
    """Each sample's answer. The folder `output` gets them as JSON, and drawn on any images.

    Boxes under `min_score` are left out. `labels` serve only for their names and ids.
    """
    source, output, min_score = request.source, request.output, request.min_score
    if not 0 <= min_score <= 1:
        raise BittrueError(f"--min-score is {min_score}. Give a number from 0 to 1.")
    with Pool(source, request, request.workers) as pool, ExitStack() as files:
        pool.skip_padding()
        dataset = samples_for(
            request.data, pool.runner, request, labels=request.labels, classes=request.classes, clips=True
        )
        model = Scorer.of(pool, checked(dataset), request.scores)
        model = replace(model, task=model.task.with_min_score(min_score))
        truth = model.task.read_classes(dataset, request.label_offset)
        paths = [] if output is None else _paths(Path(output), source, truth.dataset)
        staged = Path() if output is None else files.enter_context(replacing_in(output))
        work, samples = chunks(range(len(dataset)), dataset.feeder.batch), []
        shown = map_jobs(lambda rows: _shown(model, truth, rows, paths), pool, dataset, work)
        for sample, content in track(shown, "Predicting", len(dataset)):
            samples.append(sample)
            if sample.image:
                (staged / Path(sample.image).name).write_bytes(content)
        folder = None if output is None else str(output)
        result = Predictions(samples, folder, truth.dataset.warnings, dataset.recipe_origin)
        if output is not None:
            lines = ",\n".join(map(json.dumps, result.records))
            (staged / RESULTS).write_text(f"[\n{lines}\n]\n", "utf-8")
    return result


def _shown(
    model: Scorer, truth: GroundTruth[Any], rows: Sequence[int], paths: Sequence[Path]
) -> Iterator[tuple[Shown, bytes]]:
    read, presenter = list(scorer.read_jobs(truth.dataset, rows)), model.task.presenter(truth)
    for job, prediction in zip(read, scorer.predict([model], read), strict=True):
        if job.stored is None or prediction.error:
            raise SampleError(prediction.error)
        answer, row, file = prediction.answers[0], prediction.row, io.BytesIO()
        with blaming(job.entry):
            image = model.feeder.visible(job.stored) if paths else None
        if image:
            presenter.draw(image, answer, 1)
            _save(image, file, paths[row].suffix)
        records = [record | job.entry.origin for record in presenter.records(answer, row)]
        path = str(paths[row]) if image else None
        yield Shown(job.entry.title, answer, presenter.describe(answer), records, path), file.getvalue()


def _save(image: Image.Image, file: io.BytesIO, suffix: str) -> None:
    image.info = {}  # the original's orientation must not turn it again
    if suffix.lower() == ".png":
        (notes := PngImagePlugin.PngInfo()).add_text("comment", _COMMENT)
        image.save(file, "PNG", pnginfo=notes)
    else:
        image.save(file, "JPEG", quality=92, comment=_COMMENT)


def _paths(folder: Path, source: Source, dataset: Dataset) -> list[Path]:
    """A file for each sample, under its own name where no other has that."""
    if folder.exists() and not folder.is_dir():
        raise BittrueError(f"{folder} is a file. Name a folder for the images.")
    names = [PurePosixPath(entry.name) for entry in dataset.entries]
    names = [n if n.suffix.lower() in (".jpg", ".jpeg", ".png") else PurePosixPath(f"{n}.png") for n in names]
    clash = Counter(composed(_shortened(name)).casefold() for name in names).most_common(1)[0][1] > 1
    paths = [folder / _shortened(name, f"{row}-" if clash else "") for row, name in enumerate(names)]
    model = [source, *parts_of(source)] if isinstance(source, str | os.PathLike) else []
    inputs = {_identity(path): path for path in (*model, *dataset.paths)}
    for path in (*paths, folder / RESULTS):
        if identity := _identity(path):
            refuse_overwrite(path, inputs.get(identity))
        refuse_foreign(path, _is_own, "`predict`")
    return paths


def _shortened(name: PurePosixPath, prefix: str = "") -> str:
    stem = prefix + name.stem
    while len(os.fsencode(stem + name.suffix)) > _MAX_NAME_BYTES:
        stem = stem[:-1]
    return stem + name.suffix


def _is_own(path: Path) -> bool:
    """Whether an earlier run wrote it."""
    with suppress(Exception):  # decoders raise many types
        if path.name != RESULTS:
            with Image.open(path, formats=("JPEG", "PNG")) as image:
                return image.info.get("comment") in (_COMMENT, _COMMENT.encode())
        with path.open(encoding="utf-8") as file:  # one record a line
            start, record = file.readline(2), file.readline().rstrip(",\n")
        return start == "[\n" and (not record or "file_name" in json.loads(record))
    return False


def _identity(path: StrPath) -> tuple[int, int] | None:
    with suppress(OSError, ValueError):
        status = Path(path).stat()
        return status.st_dev, status.st_ino
    return None
