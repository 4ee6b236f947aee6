"""One thread waits for all three pipes."""

import os
import selectors
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress

from bittrue.engines.pipes.base import CHUNK_BYTES, BasePipes

assert sys.platform != "win32"


class Pipes(BasePipes):
    def __init__(self, command: Sequence[str]) -> None:
        super().__init__(command)
        os.set_blocking(self._stdin.fileno(), False)
        # A shell that ends the command when its input closes, as it does however this process dies.
        watch, silent = ["/bin/sh", "-c", f"read _; kill -s KILL -- -{self.process.pid}"], subprocess.DEVNULL
        self._watcher = subprocess.Popen(
            watch, stdin=subprocess.PIPE, stdout=silent, stderr=silent, start_new_session=True
        )

    def read(self, seconds: float) -> bytes | None:
        deadline = time.monotonic() + seconds
        with selectors.PollSelector() as selector:
            selector.register(self._stdout, selectors.EVENT_READ)
            selector.register(self._stderr, selectors.EVENT_READ)
            if self.unsent:
                selector.register(self._stdin, selectors.EVENT_WRITE)
            while (left := deadline - time.monotonic()) > 0:
                ready = {key.fileobj for key, _ in selector.select(min(left, 3600))}
                if self._stderr in ready and not self._read_log():
                    selector.unregister(self._stderr)
                if self._stdout in ready:
                    return self._stdout.read(CHUNK_BYTES)
                if self._stdin in ready:
                    self._write()
                    deadline = time.monotonic() + seconds
                    if not self.unsent:
                        selector.unregister(self._stdin)
        return None

    def read_last_words(self, seconds: float) -> None:
        self._wait(seconds)
        os.set_blocking(self._stderr.fileno(), False)
        self._read_log()

    def end(self, seconds: float) -> None:
        assert self._watcher.stdin
        self._stdin.close()
        if os.getpid() == self.owner:  # a forked child must not end its parent's device
            self._wait(seconds)
            with suppress(ProcessLookupError, PermissionError):  # the latter: macOS, if only zombies are left
                os.killpg(self.process.pid, signal.SIGKILL)
            self._watcher.kill()
            self._watcher.wait()
            self.process.wait()
        for pipe in (self._watcher.stdin, self._stdout, self._stderr):
            pipe.close()
