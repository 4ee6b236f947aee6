"""The user's own task: a subclass of `Task` that a recipe names."""

import functools
import inspect
import json
import traceback
from collections.abc import Callable, Sequence
from typing import Any

from bittrue.core.errors import BittrueError
from bittrue.data.script import Script
from bittrue.data.task_keys import TaskKeys
from bittrue.tasks.output_facts import NoTaskError
from bittrue.tasks.statistics import Metrics
from bittrue.tasks.task import AnyTask, Inference, Task


def named_by(keys: TaskKeys) -> type[AnyTask]:
    if keys.code is None:
        raise NoTaskError(
            f"{keys.origin} names the Python class {keys.script}, which runs only from a recipe file that "
            "you give. Pass that file as --preprocess."
        )
    return _load(keys.code)


@functools.cache
def _load(script: Script) -> type[AnyTask]:
    """The user's class, made safe to pickle and to resume, with short errors for its faults."""
    base: Any = script.load("class")
    if not (isinstance(base, type) and issubclass(base, Task)) or inspect.isabstract(base):
        raise BittrueError(f"{script} is no task. Subclass bittrue.Task, and write decode(self, inference).")
    if not (
        isinstance(base.metrics, dict) and {*map(type, [*base.metrics, *base.metrics.values()])} == {str}
    ):
        raise BittrueError(f'{script}: write metrics as JSON keys and their names: {{"f1": "F1 score"}}.')

    class Custom(base):  # type: ignore[misc]
        def decode(self, inference: Inference) -> Any:
            # As JSON, an answer is the same when it is fresh, resumed or back from a cluster.
            return json.loads(json.dumps(super().decode(inference), default=_to_list))

        def aggregate(self, sample_stats: Sequence[Any]) -> Metrics:
            metrics: Metrics = super().aggregate(sample_stats)
            if list(metrics.values) != list(self.metrics):
                raise ValueError(f"it gives {list(metrics.values)}, but the metrics are {list(self.metrics)}")
            return metrics

        @property
        def signature(self) -> str:
            return repr((super().signature, script.name, script.source))

        def __reduce__(self) -> tuple[Any, ...]:
            return _new, (script,), vars(self)

    for name in ("of", "read_labels", "decode", "score", "aggregate", "distance"):
        setattr(Custom, name, _reporting_faults(getattr(Custom, name), script))
    Custom.of, Custom.__name__ = staticmethod(Custom.of), script.name
    return Custom


def _new(script: Script) -> AnyTask:
    return object.__new__(_load(script))


def _to_list(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(f"an answer is made of text, numbers, lists and dicts, not a {type(value).__name__}")
    return value.tolist()


def _reporting_faults(method: Callable[..., Any], script: Script) -> Callable[..., Any]:
    def guarded(*arguments: Any) -> Any:
        try:
            return method(*arguments)
        except BittrueError:
            raise
        except Exception as error:
            lines = [x.lineno for x in traceback.extract_tb(error.__traceback__) if x.filename == script.path]
            where = f"{script.path} line {lines[-1]}" if lines else script.path
            raise BittrueError(
                f"{where}: {script.name}.{method.__name__} failed: {error!r}. Fix it."
            ) from error

    return guarded
