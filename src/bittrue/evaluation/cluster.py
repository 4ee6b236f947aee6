"""Predictions on a Dask cluster. Models and samples travel with the work, so no disk is shared."""

import contextlib
import functools
import itertools
import os
import threading
import time
import uuid
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

from bittrue.core.errors import BittrueError
from bittrue.core.files import parts_of, scratch_folder, suffix_of
from bittrue.core.options import Loading, Running, keywords
from bittrue.data.feeder import Feeder
from bittrue.engines.runner import content_of
from bittrue.evaluation.scorer import Job, Prediction, Scorer, predict
from bittrue.inference import Pool, Source
from bittrue.tasks import AnyTask

try:
    import distributed
except ImportError as error:
    raise BittrueError("--scheduler needs Dask. Install bittrue's `dask` extra.") from error

CONNECT_SECONDS = 10
PATIENCE_SECONDS = 120  # with no worker at all


@dataclass(frozen=True)
class Shipment:
    """What a worker needs to make a `Scorer`."""

    content: bytes = field(repr=False)
    suffix: str
    options: Running
    feeder: Feeder
    task: AnyTask


class _Models(distributed.WorkerPlugin):
    """The scheduler hands a plugin to every worker, also to one that replaces a dead one."""

    def __init__(self, shipments: Sequence[Shipment]) -> None:
        self._shipments = shipments

    def setup(self, worker: Any) -> None:
        self._lock, self._workers = threading.Lock(), worker.state.nthreads
        self._stack = contextlib.ExitStack()
        self._folder = self._stack.enter_context(scratch_folder())
        self._scorers: list[Scorer] = []

    def teardown(self, worker: Any) -> None:
        for scorer in self._scorers:
            scorer.pool.close()
        self._stack.close()

    def scorers(self) -> list[Scorer]:
        with self._lock:
            for shipment in self._shipments[len(self._scorers) :]:
                path = Path(self._folder, f"model{len(self._scorers)}{shipment.suffix}")
                path.write_bytes(shipment.content)
                pool = Pool(path, shipment.options, self._workers)
                pool.skip_padding()
                self._scorers.append(Scorer(pool, shipment.feeder, shipment.task))
            return self._scorers


def _predict(plugin: str, jobs: Sequence[Job]) -> list[Prediction]:
    models = distributed.get_worker().plugins[plugin]
    assert isinstance(models, _Models)
    return predict(models.scorers(), jobs)


def predict_on(
    address: str, scorers: Sequence[Scorer], work: Iterable[Sequence[Job]]
) -> Generator[list[Prediction]]:
    """Each piece's predictions as they finish. Dask runs the pieces of a dead worker again."""
    dask: Any = distributed
    shipments = []
    for scorer in scorers:
        source, options = cast(Source, scorer.pool.source), scorer.pool.options
        if isinstance(source, str | os.PathLike) and parts_of(source):
            raise BittrueError(
                f"{source} has its weights in another file, and only one file travels to a cluster. "
                "Compile it to an artifact, or leave out --scheduler."
            )
        running = Running(
            **keywords(Loading, options), timeout=options.timeout
        )  # a request holds the data too
        shipments.append(Shipment(content_of(source), suffix_of(source), running, scorer.feeder, scorer.task))
    try:
        client = dask.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise BittrueError(f"no Dask scheduler answers at {address} ({error}). Check the address.") from error
    plugin, pieces = f"bittrue-{uuid.uuid4().hex}", iter(work)
    pending: set[Any] = set()
    try:
        client.register_plugin(_Models(shipments), name=plugin)
        last_seen = time.monotonic()
        while True:
            if threads := sum(client.nthreads().values()):
                last_seen = time.monotonic()
            elif time.monotonic() - last_seen > PATIENCE_SECONDS:
                raise BittrueError(f"the cluster at {address} has no workers. Start some.")
            for piece in itertools.islice(pieces, max(2 * threads + 1 - len(pending), 0)):
                # As a partial, Dask does not search the samples for keys of its own.
                pending.add(client.submit(functools.partial(_predict, plugin, piece), key=uuid.uuid4().hex))
            if not pending:
                return
            with client.as_current(), contextlib.suppress(TimeoutError):
                dask.wait(pending, timeout=1, return_when="FIRST_COMPLETED")
            for future in [future for future in pending if future.done()]:
                pending.remove(future)
                yield future.result()
    except BittrueError:
        raise
    except Exception as error:
        raise BittrueError(
            f"the cluster at {address} failed: {error!r}. Each worker needs this bittrue."
        ) from error
    finally:
        with contextlib.suppress(Exception):  # the scheduler may be what failed
            client.unregister_worker_plugin(plugin)
        client.close()
