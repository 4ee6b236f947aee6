"""What the loop can run: a pool of runners, or a plain function."""

import contextlib
import queue
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, Self

from bittrue.core.errors import BittrueError
from bittrue.core.files import StrPath
from bittrue.core.machine import cores
from bittrue.core.options import Loading, Running, keywords
from bittrue.engines import Runner, TensorInfo, Tensors
from bittrue.program import Artifact

Source = StrPath | Artifact | bytes
Run = Callable[[Tensors], tuple[Tensors, Tensors, float]]  # gives the state before, the outputs and seconds


class Model(Protocol):
    threads: int  # that the loop should use
    stateful: bool
    unpadded: bool  # it is given texts at their own length

    @property
    def output_bytes(self) -> int:
        """Of one inference."""

    def start(self, row: int) -> AbstractContextManager[Run]:
        """Begin a sequence at this row. The loop calls this in order, and enters the result on any thread."""


class Pool:
    """A runner for each worker. The default is enough workers to use the cores, up to eight.

    A `Runner` as the source is the only worker, and stays open. `all_tensors` is for `Runner`, and `raw` and
    `trim` are for its `run`. With `report_state`, each step's feeds include the state that it started from.
    """

    unpadded = False

    def __init__(
        self,
        source: Source | Runner,
        options: Running = Running(),  # noqa: B008 - it is frozen
        workers: int | None = 1,
        *,
        all_tensors: bool = False,
        raw: bool = False,
        trim: bool = True,
        report_state: bool = False,
    ) -> None:
        if workers is not None and workers < 1:
            raise BittrueError(f"workers is {workers}. Give 1 or more.")
        self.source, self.options = source, options
        self._raw, self._trim, self._report_state = raw, trim, report_state
        loading: dict[str, Any] = keywords(Loading, options) | {"all_tensors": all_tensors}
        with contextlib.ExitStack() as stack:
            if isinstance(source, Runner):
                runners, self.workers, self.threads = [source], 1, 1
            else:
                runners = [first := stack.enter_context(Runner(source, **loading))]
                spare = max(1, cores() // options.threads)
                self.workers = workers or (min(spare, 8) if first.engine in ("native", "onnxruntime") else 1)
                # A thread decodes while the others infer. One more keeps the runners busy, if it has a core.
                self.threads = self.workers + (self.workers == 1 or self.workers < spare)
                for _ in range(1, self.workers):
                    other = first.clone() if first.engine == "native" else Runner(source, **loading)
                    runners.append(stack.enter_context(other))
            self.close = stack.pop_all().close
        self.runner, self.stateful = runners[0], bool(runners[0].states)
        self._idle: queue.SimpleQueue[Runner] = queue.SimpleQueue()
        for runner in runners:
            self._idle.put(runner)

    @property
    def listed(self) -> Sequence[TensorInfo]:
        """What an untrimmed inference gives."""
        return self.runner.tensors or [*self.runner.outputs, *self.runner.extents]

    @property
    def output_bytes(self) -> int:
        return sum(info.nbytes for info in self.listed)

    def skip_padding(self) -> None:
        """From now on, run texts at their own length, if the model takes any."""
        padded = {dim.name for dim in self.runner.dims if dim.padded}
        self.unpadded = all(padded.intersection(info.axes[1:]) for info in self.runner.inputs)

    @contextlib.contextmanager
    def start(self, row: int) -> Iterator[Run]:
        """On the next idle runner, from a state of zero."""
        runner, raw, trim, timeout = self._idle.get(), self._raw, self._trim, self.options.timeout

        def run(feeds: Tensors) -> tuple[Tensors, Tensors, float]:
            state = runner.read_state() if self._report_state else {}
            start = time.perf_counter()
            outputs = runner.run(feeds, raw=raw, trim=trim, timeout=timeout)
            elapsed = time.perf_counter() - start
            on_device = runner.device_seconds  # without the transfer
            return state, outputs, elapsed if on_device is None else on_device

        try:
            if self.stateful:
                runner.reset()
            yield run
        finally:
            self._idle.put(runner)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Function:
    """A thread-safe function from feeds to tensors, such as an ONNX Runtime session.

    `pairs` map its outputs to the inputs that they feed in the next step. `initial` gives those inputs for a
    sequence that starts at a row, and is called in the order of the rows.
    """

    unpadded = False

    def __init__(
        self,
        call: Callable[[Tensors], Tensors],
        threads: int = 1,
        pairs: Mapping[str, str] = {},
        initial: Callable[[int], Tensors] = lambda row: {},
    ) -> None:
        self._call, self._pairs, self._initial = call, pairs, initial
        self.threads, self.stateful = threads, bool(pairs)
        self._measured: int | None = None

    @property
    def output_bytes(self) -> int:
        """Too many to run ahead, until the first call has shown."""
        return 1 << 40 if self._measured is None else self._measured

    def start(self, row: int) -> AbstractContextManager[Run]:
        state = self._initial(row)

        def run(feeds: Tensors) -> tuple[Tensors, Tensors, float]:
            nonlocal state
            before, start = state, time.perf_counter()
            outputs = self._call(feeds | before)
            state = {input: outputs[output] for output, input in self._pairs.items()}
            if self._measured is None:
                self._measured = sum(array.nbytes for array in outputs.values())
            return before, outputs, time.perf_counter() - start

        return contextlib.nullcontext(run)
