"""Samples as small images that a page holds itself."""

import base64
import io

from PIL import Image, ImageOps

from bittrue.data import Dataset
from bittrue.evaluation.evaluation import Evaluation
from bittrue.evaluation.scorer import Prediction

_THUMBNAIL, _SCENE = (128, 128), (350, 280)


def thumbnail(dataset: Dataset, row: int) -> str | None:
    """A data URL of the sample, if it is an image or an array shaped like one."""
    image = dataset.feeder.visible(dataset.read(row))
    return _url(ImageOps.fit(image, _THUMBNAIL)) if image else None


def scene(result: Evaluation, prediction: Prediction, column: int) -> str | None:
    """The same with one model's answer drawn on it."""
    if (whole := result.dataset.feeder.visible(result.dataset.read(prediction.row))) is None:
        return None
    image = ImageOps.contain(whole, _SCENE)
    zoom = max(image.size) / max(whole.size)
    result.presenter.draw(image, prediction.answers[column], zoom)
    return _url(image)


def _url(image: Image.Image) -> str:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=80)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
