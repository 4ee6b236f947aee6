"""Keeping the outputs of all samples, as `run` saves them."""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np

from bittrue.core.errors import BittrueError
from bittrue.core.extents import padded
from bittrue.data import Dataset
from bittrue.data.text.padding import Mask, TokenPadding
from bittrue.engines import TensorInfo, Tensors
from bittrue.inference.loop import Step
from bittrue.inference.models import Pool

MAX_RESULT_BYTES = 1 << 32


class Collector:
    """Joins the outputs of each step: along the batch axis, or a new one for tensors without it.

    With `blank`, outputs are restored to their listed shapes, with zeros at the positions of padding.
    """

    def __init__(self, dataset: Dataset, infos: Sequence[TensorInfo], *, blank: bool = False) -> None:
        self._samples, self._feeder, self._batch = len(dataset), dataset.feeder, dataset.feeder.batch
        self._infos, self._blank = infos, blank
        self.steps = math.ceil(self._samples / self._batch)
        self._stacks: Tensors = {}
        self._masks: list[Mask] = []
        self._step = 0
        size = self.steps * sum(info.nbytes for info in infos)
        if size > MAX_RESULT_BYTES:
            raise BittrueError(
                f"the results of {self._samples} samples would take {size:,} bytes; the limit is "
                f"{MAX_RESULT_BYTES:,}. Take fewer with --limit."
            )

    @classmethod
    def of_outputs(cls, pool: Pool, dataset: Dataset) -> Self:
        """Padding that the user did not give is not run, and has zeros for its results."""
        if dataset.adds_padding:
            pool.skip_padding()
        return cls(dataset, pool.listed, blank=dataset.adds_padding)

    def add(self, step: Step) -> None:
        outputs, mask = step.outputs, step.mask if self._masks or not self._step else None
        if mask is not None:
            self._masks.append(mask[: len(step.rows)] if self._batch > 1 else mask)
        if self._blank:
            outputs = self._feeder.padding(mask).zeroed(
                {t.name: padded(outputs[t.name], t.shape) for t in self._infos}
            )
        for info in self._infos:
            name, array = info.name, outputs[info.name]
            if name not in self._stacks:
                self._stacks[name] = np.empty((self.steps, *array.shape), array.dtype)
            if array.shape != self._stacks[name].shape[1:]:
                raise BittrueError(
                    f"the shape of {name!r} depends on the sample. Cut before it with --outputs."
                )
            self._stacks[name][self._step] = array
        self._step += 1

    @property
    def padding(self) -> TokenPadding:
        """That of all samples. It has no mask if none is padded."""
        whole = all(mask.all() for mask in self._masks)
        return self._feeder.padding(None if whole else np.concatenate(self._masks))

    @property
    def tensors(self) -> Tensors:
        joined = {}
        for name, stack in self._stacks.items():
            if self._feeder.is_batched(name, stack.shape[1:]):
                joined[name] = stack.reshape(self.steps * self._batch, *stack.shape[2:])[: self._samples]
            else:
                joined[name] = stack[0, ...] if self.steps == 1 else stack
        return joined
