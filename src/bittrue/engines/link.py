"""Messages to and from a command's standard streams, as docs/remote-protocol.md frames them."""

import os
import re
import selectors
import shlex
import signal
import subprocess
import time
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NoReturn

from bittrue.errors import BittrueError, RunTimeoutError
from bittrue.text import printable

HEADER = re.compile(rb"([a-z]{1,16}) ([0-9]{1,10})\n")
HEADER_BYTES = 28
LOG_BYTES = 600
EXIT_SECONDS = 1.0  # for the command to end by itself
PATIENCE = "BITTRUE_DEVICE_TIMEOUT"


class Link:
    """A running command. Any failure ends it and everything that it started."""

    def __init__(self, command: Sequence[str]) -> None:
        self.name = shlex.join(command)
        self._patience = _patience()
        pipe = subprocess.PIPE
        try:
            # A session of its own lets one signal reach the command's children too.
            process = subprocess.Popen(
                command, 0, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
            )
        except OSError as error:
            raise BittrueError(f"cannot start `{self.name}`: {error.strerror}. Check the command.") from error
        assert process.stdin and process.stdout and process.stderr
        self._process, self._owner = process, os.getpid()
        self._stdin, self._stdout, self._stderr = process.stdin, process.stdout, process.stderr
        os.set_blocking(self._stdin.fileno(), False)
        self._unsent, self._received, self._log = bytearray(), bytearray(), b""
        self._failure = ""
        self.close = weakref.finalize(self, _end, process, _watch(process), self._owner)

    def send(self, kind: str, payload: bytes) -> None:
        """Queue a message. `receive` writes it, so that neither side can block the other."""
        if not self.close.alive or os.getpid() != self._owner:
            # Another thread's request may be reported before the one that met the failure.
            closed = f"the link to `{self.name}` is closed in this process. Make a new Runner."
            raise BittrueError(f"{self._failure}\n{closed}".lstrip())
        self._unsent += b"%s %d\n" % (kind.encode(), len(payload))
        self._unsent += payload

    def receive(self, limits: Mapping[str, int], patience: float | None = None) -> tuple[str, bytearray]:
        """The next message. `limits` gives the kinds that may come, and the most bytes of each."""
        while b"\n" not in self._received[:HEADER_BYTES] and len(self._received) < HEADER_BYTES:
            self._pump(patience)
        header = HEADER.match(bytes(self._received[:HEADER_BYTES]))
        if not header or int(header[2]) > limits.get(header[1].decode(), -1):
            self.garbage(self._received)
        end = header.end() + int(header[2])
        while len(self._received) < end:
            self._pump(patience)
        payload = self._received[header.end() : end]
        del self._received[:end]
        return header[1].decode(), payload

    def garbage(self, answer: bytes | bytearray) -> NoReturn:
        self._fail(
            f"answered {bytes(answer[:60])!r}, which the protocol does not allow here. Check that it starts "
            "bittrue-run, that nothing else prints to its output, and that no terminal is in between."
        )

    def _pump(self, patience: float | None) -> None:
        """Write what is queued, until more bytes arrive."""
        seconds = patience or self._patience
        deadline = time.monotonic() + seconds
        with selectors.PollSelector() as selector:
            selector.register(self._stdout, selectors.EVENT_READ)
            selector.register(self._stderr, selectors.EVENT_READ)
            if self._unsent:
                selector.register(self._stdin, selectors.EVENT_WRITE)
            while (left := deadline - time.monotonic()) > 0:
                ready = {key.fileobj for key, _ in selector.select(min(left, 3600))}
                if self._stderr in ready and not self._read_log():
                    selector.unregister(self._stderr)
                if self._stdout in ready:
                    if not (chunk := self._stdout.read(1 << 16)):
                        self._ended()
                    self._received += chunk
                    return
                if self._stdin in ready:
                    self._write()
                    deadline = time.monotonic() + seconds
                    if not self._unsent:
                        selector.unregister(self._stdin)
        way_out = "raise the timeout" if patience else f"set {PATIENCE} to more seconds"
        self._fail(
            f"was silent for {seconds:g} s, and was stopped. If it is just slow, {way_out}.", RunTimeoutError
        )

    def _write(self) -> None:
        try:
            del self._unsent[: self._stdin.write(self._unsent[: 1 << 16]) or 0]
        except BrokenPipeError:
            self._unsent.clear()  # its last words, or the end of its output, will say why

    def _read_log(self) -> bool:
        chunk = self._stderr.read(1 << 16) or b""
        self._log = (self._log + chunk)[-LOG_BYTES:]
        return bool(chunk)

    def _ended(self) -> NoReturn:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(EXIT_SECONDS)
        os.set_blocking(self._stderr.fileno(), False)
        self._read_log()
        match self._process.returncode:
            case None:
                how = "closed its output"
            case status if status < 0:
                how = f"was killed by signal {-status}"
            case status:
                how = f"exited with status {status}"
        self._fail(f"{how} before it had answered. Check the device, and the command by hand.")

    def _fail(self, what: str, error: type[BittrueError] = BittrueError) -> NoReturn:
        self.close()
        log = as_text(self._log).strip()
        self._failure = f"`{self.name}` {what}" + (f"\nIts last messages:\n{log}" if log else "")
        raise error(self._failure)


def as_text(text: bytes | bytearray) -> str:
    """A device's words, line by line, without anything that a terminal would obey."""
    return "\n".join(map(printable, text.decode(errors="replace").splitlines()))


def _patience() -> float:
    text = os.environ.get(PATIENCE, "60")
    with suppress(ValueError):
        if float(text) > 0:
            return float(text)
    raise BittrueError(f"{PATIENCE} is {text!r}. Set it to a positive number of seconds.")


def _watch(process: subprocess.Popen[bytes]) -> subprocess.Popen[bytes]:
    """A shell that ends the command when its input closes, as it does however this process dies."""
    command, silent = ["/bin/sh", "-c", f"read _; kill -s KILL -- -{process.pid}"], subprocess.DEVNULL
    return subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=silent, stderr=silent, start_new_session=True
    )


def _end(process: subprocess.Popen[bytes], watcher: subprocess.Popen[bytes], owner: int) -> None:
    assert process.stdin and process.stdout and process.stderr and watcher.stdin
    process.stdin.close()
    if os.getpid() == owner:  # a forked child must not end its parent's device
        with suppress(subprocess.TimeoutExpired):
            process.wait(EXIT_SECONDS)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        watcher.kill()
        watcher.wait()
        process.wait()
    watcher.stdin.close()
    process.stdout.close()
    process.stderr.close()
