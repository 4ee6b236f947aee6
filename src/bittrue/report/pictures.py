"""Samples as small pictures that a page holds itself."""

import base64
import io

from PIL import Image, ImageOps

from bittrue.data import Dataset
from bittrue.tasks.task import SHOWN
from bittrue.validate.scoring.evaluation import Evaluation
from bittrue.validate.scoring.scorer import Prediction

_THUMBNAIL, _SCENE = (128, 128), (350, 280)


def thumbnail(dataset: Dataset, row: int) -> str | None:
    """A data URL of the sample, if it is a picture or an array shaped like one."""
    picture = dataset.feeder.visible(dataset.read(row))
    return _url(ImageOps.fit(picture, _THUMBNAIL)) if picture else None


def scene(result: Evaluation, prediction: Prediction, column: int) -> str | None:
    """The same with one model's answer drawn on it."""
    if (whole := result.dataset.feeder.visible(result.dataset.read(prediction.row))) is None:
        return None
    picture, task = ImageOps.contain(whole, _SCENE), result.task
    zoom = max(picture.size) / max(whole.size)
    task.draw(picture, task.sure(prediction.answers[column], SHOWN), result.truth, zoom)
    return _url(picture)


def _url(picture: Image.Image) -> str:
    file = io.BytesIO()
    picture.save(file, "JPEG", quality=80)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
