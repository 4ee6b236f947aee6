"""What the pipes of every system share."""

import os
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress

CHUNK_BYTES = 1 << 16
LOG_BYTES = 600


class BasePipes(ABC):
    def __init__(self, command: Sequence[str]) -> None:
        pipe = subprocess.PIPE
        # On POSIX, a session of its own lets one signal reach the command's children too.
        process = subprocess.Popen(command, 0, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True)
        assert process.stdin and process.stdout and process.stderr
        self.process, self.owner = process, os.getpid()
        self.unsent, self.log = bytearray(), b""
        self._stdin, self._stdout, self._stderr = process.stdin, process.stdout, process.stderr

    @abstractmethod
    def read(self, seconds: float) -> bytes | None:
        """Write what is unsent, until output comes or ends. None if nothing moves for that long."""

    @abstractmethod
    def read_last_words(self, seconds: float) -> None:
        """Give the command that long to end, and complete its `log`."""

    @abstractmethod
    def end(self, seconds: float) -> None:
        """Close its input, give it that long to end, and then end it and everything that it started."""

    def _wait(self, seconds: float) -> None:
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(seconds)

    def _write(self) -> None:
        try:
            del self.unsent[: self._stdin.write(self.unsent[:CHUNK_BYTES]) or 0]
        except OSError:
            self.unsent.clear()  # its last words, or the end of its output, will say why

    def _read_log(self) -> bool:
        chunk = self._stderr.read(CHUNK_BYTES) or b""
        self.log = (self.log + chunk)[-LOG_BYTES:]
        return bool(chunk)
