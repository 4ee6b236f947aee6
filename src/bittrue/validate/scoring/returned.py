"""Scores that come back from a chip which ran the exported samples."""

from bittrue.data import Data, Dataset, open_dataset
from bittrue.engines import TensorInfo
from bittrue.errors import BittrueError
from bittrue.validate.running.dumps import raw_type
from bittrue.validate.scoring.scoring import Classifier, Prediction, rank


def open_returned(
    results: Data, dtype: str, model: Classifier, dataset: Dataset, limit: int | None
) -> Dataset:
    """A chip's outputs, read as a dataset whose samples are rows of scores."""
    info = TensorInfo(model.output.name, (1, model.classes), raw_type(dtype))
    returned = open_dataset(results, [info], limit=limit)
    if len(returned) != len(dataset):
        raise BittrueError(
            f"{returned.source} has {len(returned)} results for {len(dataset)} samples. Give one for each."
        )
    for entry in returned.entries:
        if entry.path and entry.label is not None:
            raise BittrueError(
                f"{entry.where} holds more than {model.classes} scores. Check the model and --dtype."
            )
    return returned


def with_returned(predictions: list[Prediction], returned: Dataset | None) -> list[Prediction]:
    if returned is None:
        return predictions
    name = returned.feeder.inputs[0].name
    return [
        p if p.error else p._replace(answers=(rank(returned[p.row].feeds[name]), *p.answers))
        for p in predictions
    ]
