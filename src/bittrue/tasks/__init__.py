"""What a model's outputs mean: the protocol in `task.py`, and a folder for each task."""

from collections.abc import Sequence

from bittrue.core.stated import SECTION
from bittrue.data import Dataset
from bittrue.engines.base import TensorInfo
from bittrue.tasks import custom
from bittrue.tasks.classification.task import Binary, Classification
from bittrue.tasks.detection.instances import Instances
from bittrue.tasks.detection.pose import Pose
from bittrue.tasks.detection.task import Detection
from bittrue.tasks.embedding.task import Embedding
from bittrue.tasks.output_facts import NoTaskError
from bittrue.tasks.policy import Drop as Drop
from bittrue.tasks.policy import DropEstimator as DropEstimator
from bittrue.tasks.policy import Policy as Policy
from bittrue.tasks.presenter import MIN_SCORE as MIN_SCORE
from bittrue.tasks.presenter import Finding as Finding
from bittrue.tasks.presenter import Presenter as Presenter
from bittrue.tasks.presenter import ReportTable as ReportTable
from bittrue.tasks.reranking.task import Reranking
from bittrue.tasks.segmentation.task import Segmentation
from bittrue.tasks.statistics import Metrics as Metrics
from bittrue.tasks.task import AnyTask as AnyTask
from bittrue.tasks.task import GroundTruth as GroundTruth
from bittrue.tasks.task import Inference as Inference
from bittrue.tasks.task import ModelInfo as ModelInfo
from bittrue.tasks.task import Task as Task
from bittrue.tasks.task import inferences as inferences

TASKS: list[type[AnyTask]] = [
    Detection,
    Pose,
    Instances,
    Segmentation,
    Embedding,
    Reranking,
    Classification,
    Binary,
]


def find_task(model: ModelInfo, *, needed: bool = False) -> AnyTask | None:
    """The first task that accepts the model. If one is `needed`, an error may say why none does."""
    stated = model.dataset.feeder.facts.get(SECTION, {})
    try:
        if "task_fault" in stated and not model.keys:
            raise NoTaskError(
                f"{stated.get('origin')}: {stated['task_fault']}. Give the recipe a [task]. "
                "Without one, `deploy`, `run` and `compare` judge the raw outputs."
            )
        kinds = [custom.named_by(model.keys)] if model.keys and model.keys.script else TASKS
        return next(filter(None, (kind.of(model) for kind in kinds)), None)
    except NoTaskError:
        if needed:
            raise
        return None


def needs() -> str:
    """What the tasks look for, for the message about a model that has none."""
    return ", or ".join(dict.fromkeys(kind.needs for kind in reversed(TASKS)))


def validate_labels(dataset: Dataset, outputs: Sequence[TensorInfo], offset: int = 0) -> Dataset:
    """For work that scores nothing: the dataset, unless its class labels or --classes are faulty."""
    named = dataset.written.classes is not None
    labelled = dataset.written.labels is not None or any(entry.label is not None for entry in dataset.entries)
    model = ModelInfo(outputs, dataset, all_outputs=True)
    if dataset.feeder.implies_classes and (labelled or named) and (task := find_task(model)):
        task.read_labels(dataset, 0)
        if named:  # the artifact will keep them
            task.read_classes(dataset, offset)
    return dataset


def has_class_labels(dataset: Dataset, outputs: Sequence[TensorInfo]) -> bool:
    """Whether the model's labels are classes, and not boxes, masks or scores."""
    model = ModelInfo(outputs, dataset)
    if model.keys:
        return model.keys.kind == "classify"
    return dataset.feeder.implies_classes or isinstance(find_task(model), Classification)
