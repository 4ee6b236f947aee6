"""Windows cannot wait for several pipes at once, so each read and write has a thread."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from typing import Any

import psutil

from bittrue.engines.pipes.base import CHUNK_BYTES, BasePipes


class Pipes(BasePipes):
    def __init__(self, command: Sequence[str]) -> None:
        super().__init__(command)
        self._family = psutil.Process(self.process.pid)
        self._logging = _started(self._keep_log)
        self._reading: Future[bytes] | None = None
        self._writing: Future[None] | None = None

    def read(self, seconds: float) -> bytes | None:
        self._reading = reading = self._reading or _started(lambda: self._stdout.read(CHUNK_BYTES))
        while not reading.done():
            if not self._writing or self._writing.done():
                self._writing = _started(self._write) if self.unsent else None
            busy: list[Future[Any]] = [reading, self._writing] if self._writing else [reading]
            if not wait(busy, min(seconds, threading.TIMEOUT_MAX), FIRST_COMPLETED).done:
                return None
        self._reading = None
        return reading.result()

    def read_last_words(self, seconds: float) -> None:
        self._wait(seconds)
        wait([self._logging], seconds)

    def end(self, seconds: float) -> None:
        members = [self._family]
        with suppress(psutil.Error):
            members += self._family.children(recursive=True)
        if not self._writing or self._writing.done():  # or closing would wait for that write
            self._stdin.close()
            self._wait(seconds)
        for member in members:
            with suppress(psutil.Error):
                member.kill()
        self.process.wait()

    def _keep_log(self) -> None:
        while self._read_log():
            pass


def _started(function: Callable[[], Any]) -> Future[Any]:
    """In a daemon: an executor's threads would keep Python from ending."""
    future: Future[Any] = Future()

    def run() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
