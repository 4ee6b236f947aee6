"""Inferences side by side, with results in order."""

import contextlib
import queue
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self, TypeVar

from bittrue.core.errors import BittrueError
from bittrue.core.files import StrPath
from bittrue.core.machine import cores
from bittrue.data.feeder import Feeder
from bittrue.engines import Runner, Tensors
from bittrue.program import Artifact

Source = StrPath | Artifact | bytes
T = TypeVar("T")
R = TypeVar("R")


def chunks(items: Sequence[T], size: int) -> list[Sequence[T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def own_length(runner: Runner, feeder: Feeder, feeds: Tensors) -> Tensors:
    """Texts without the padding that they all end in, if the model takes them so."""
    padded = {dim.name for dim in runner.dims if dim.padded}
    mask = feeder.mask(feeds) if padded else None
    if mask is None or not mask.any() or not all(padded.intersection(i.axes[1:]) for i in runner.inputs):
        return feeds
    length = mask.nonzero()[1].max() + 1
    return {name: array[:, :length] for name, array in feeds.items()}


def timed(runner: Runner, feeds: Tensors, **options: Any) -> tuple[Tensors, float]:
    """The results, and the seconds they took: on a device by its own clock, without the transfer."""
    start = time.perf_counter()
    results = runner.run(feeds, **options)
    elapsed = time.perf_counter() - start
    return results, elapsed if runner.device_seconds is None else runner.device_seconds


class Pool:
    """A runner for each worker. The default is enough workers to use the cores, up to eight."""

    def __init__(self, source: Source, options: dict[str, Any], workers: int | None) -> None:
        if workers is not None and workers < 1:
            raise BittrueError(f"workers is {workers}. Give 1 or more.")
        self.runner = first = Runner(source, **options)
        self._runners = [first]
        self._idle: queue.SimpleQueue[Runner] = queue.SimpleQueue()
        spare = max(1, cores() // options.get("threads", 1))
        self.workers = workers or (min(spare, 8) if first.engine in ("native", "onnxruntime") else 1)
        # A thread decodes while the others infer. One more keeps the runners busy, if it has a core.
        self.threads = self.workers + (self.workers == 1 or self.workers < spare)
        try:
            for _ in range(1, self.workers):
                self._runners.append(first.clone() if first.engine == "native" else Runner(source, **options))
        except BaseException:
            self.close()
            raise
        for runner in self._runners:
            self._idle.put(runner)

    def run(self, feeds: Tensors, **options: Any) -> tuple[Tensors, float]:
        """`timed`, on the next idle runner."""
        with self.borrowed() as runner:
            return timed(runner, feeds, **options)

    @contextlib.contextmanager
    def borrowed(self) -> Iterator[Runner]:
        runner = self._idle.get()
        try:
            yield runner
        finally:
            self._idle.put(runner)

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> Generator[R]:
        """Like the built-in, on this pool's threads. Only a few results wait at any time."""
        executor = ThreadPoolExecutor(self.threads)
        pending: deque[Future[R]] = deque()
        try:
            for item in items:
                pending.append(executor.submit(function, item))
                if len(pending) > 4 * self.threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            executor.shutdown(wait=False, cancel_futures=True)  # a hung device ends when the pool closes

    def close(self) -> None:
        for runner in self._runners:
            runner.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
