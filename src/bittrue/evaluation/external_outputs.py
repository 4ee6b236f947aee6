"""Outputs that come back from a chip which ran the exported samples."""

import math
from dataclasses import dataclass, replace
from typing import Self

from bittrue.core.errors import BittrueError
from bittrue.data import Data, Dataset, open_dataset
from bittrue.data.feeder import squeezed
from bittrue.engines import TensorInfo, Tensors
from bittrue.evaluation.dumps import raw_type
from bittrue.evaluation.scorer import Outputs, trial_samples
from bittrue.tasks import AnyTask, ModelInfo


@dataclass(frozen=True)
class ExternalOutputs:
    results: Dataset  # whose "samples" are the outputs that the task reads
    task: AnyTask

    @classmethod
    def open(cls, source: Data, dtype: str, task: AnyTask, dataset: Dataset, limit: int | None) -> Self:
        kind = raw_type(dtype)
        infos = [TensorInfo(info.name, (1, *squeezed(info.shape)), kind) for info in task.outputs]
        results = open_dataset(source, infos, limit=limit)
        if len(results) != len(dataset):
            raise BittrueError(
                f"{results.source} has {len(results)} results for {len(dataset)} samples. Give one for each."
            )
        for entry in results.entries:
            if entry.path and entry.label is not None:
                count = sum(math.prod(info.shape) for info in infos)
                raise BittrueError(
                    f"{entry.where} holds more than {count} scores. Check the model and --dtype."
                )
        # The chip's outputs may be of another form than the model's, as logits are beside probabilities.
        outputs = [replace(info, dtype=kind) for info in task.outputs]
        singly = replace(dataset, feeder=replace(dataset.feeder, whole=True))
        own = task.of(
            ModelInfo(outputs, singly, lambda: (_shaped(x, task) for _, x in trial_samples(results)))
        )
        if own is None:
            raise BittrueError(
                f"{results.source}: eval needs {task.needs}. Convert these {kind} results to that."
            )
        return cls(results, own)

    def join(self, others: Outputs) -> Outputs:
        """With the chip's outputs first."""
        if others.job.error:
            return others
        own = _shaped(self.results[others.job.row].feeds, self.task)
        return others._replace(tensors=(own, *others.tensors), ms=(math.nan, *others.ms))


def _shaped(outputs: Tensors, task: AnyTask) -> Tensors:
    return {info.name: outputs[info.name].reshape(info.shape) for info in task.outputs}
