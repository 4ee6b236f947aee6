"""Running streams, each from a state of zero."""

from collections.abc import Iterator
from typing import Any

from bittrue.data.streams.dataset import Stream, Streams
from bittrue.engines import Runner, Tensors
from bittrue.errors import BittrueError
from bittrue.validate.running.pool import Pool, timed

Timed = tuple[Tensors, float]


def streamed(runner: Runner, dataset: Streams, stream: Stream, **options: Any) -> Iterator[Timed]:
    """Each frame's results, and the seconds that they took."""
    runner.reset()
    for name, feeds in dataset.frames(stream):
        try:
            yield timed(runner, feeds, **options)
        except BittrueError as error:
            raise type(error)(f"{name}: {error}") from error


def each_stream(pool: Pool, dataset: Streams, **options: Any) -> Iterator[list[Timed]]:
    """In order, with one on each of the pool's runners."""

    def whole(stream: Stream) -> list[Timed]:
        with pool.borrowed() as runner:
            return list(streamed(runner, dataset, stream, **options))

    return pool.map(whole, dataset.streams)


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
