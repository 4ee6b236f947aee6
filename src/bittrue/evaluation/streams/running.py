"""Running streams, each from a state of zero."""

from collections.abc import Iterable, Iterator
from typing import Any

from bittrue.core.errors import BittrueError
from bittrue.data.audio.dataset import Stream, Streams
from bittrue.engines import Runner, Tensors
from bittrue.inference.pool import Pool, timed

Timed = tuple[Tensors, float]

_HELD_BYTES, _RESULT_BYTES = 1 << 24, 512  # of a stream's results; what one takes besides its values


def streamed(runner: Runner, dataset: Streams, stream: Stream, **options: Any) -> Iterator[Timed]:
    """Each frame's results, and the seconds that they took."""
    runner.reset()
    for name, feeds in dataset.frames(stream):
        try:
            yield timed(runner, feeds, **options)
        except BittrueError as error:
            raise type(error)(f"{name}: {error}") from error


def each_stream(pool: Pool, dataset: Streams, **options: Any) -> Iterator[Iterable[Timed]]:
    """In order, with one on each of the pool's runners. A long one runs only as its results are taken."""
    size = sum(info.nbytes + _RESULT_BYTES for info in pool.runner.tensors or pool.runner.outputs)

    def results(stream: Stream) -> Iterator[Timed]:
        with pool.borrowed() as runner:
            yield from streamed(runner, dataset, stream, **options)

    def started(stream: Stream) -> Iterable[Timed]:
        return results(stream) if len(stream.rows) * size > _HELD_BYTES else list(results(stream))

    return pool.map(started, dataset.streams)


def with_state(runner: Runner, dataset: Streams, count: int) -> list[Tensors]:
    """Frames from all over the first stream, each with the state that `runner` has on reaching it."""
    stream, found = dataset.streams[0], []
    wanted = {(len(stream.rows) - 1) * step // max(count - 1, 1) for step in range(count)}
    runner.reset()
    for frame, (_, feeds) in enumerate(dataset.frames(stream)):
        if frame in wanted:
            found.append(feeds | runner.read_state())
        runner.run(feeds)
    return found
