"""Messages to and from a command's standard streams, as docs/spec/remote-protocol.md frames them."""

import os
import re
import shlex
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NoReturn

from bittrue.core.errors import BittrueError, RunTimeoutError
from bittrue.core.text import printable
from bittrue.engines.pipes import Pipes

HEADER = re.compile(rb"([a-z]{1,16}) ([0-9]{1,10})\n")
HEADER_BYTES = 28
EXIT_SECONDS = 1.0  # for the command to end by itself
PATIENCE = "BITTRUE_DEVICE_TIMEOUT"


class Link:
    """A running command. Any failure ends it and everything that it started."""

    def __init__(self, command: Sequence[str]) -> None:
        self.name = shlex.join(command)
        self._patience = _patience()
        try:
            self._pipes = Pipes(command)
        except OSError as error:
            raise BittrueError(f"cannot start `{self.name}`: {error.strerror}. Check the command.") from error
        self._received, self._failure = bytearray(), ""
        self.close = weakref.finalize(self, self._pipes.end, EXIT_SECONDS)

    def send(self, kind: str, payload: bytes) -> None:
        """Queue a message. `receive` writes it, so that neither side can block the other."""
        if not self.close.alive or os.getpid() != self._pipes.owner:
            # Another thread's request may be reported before the one that met the failure.
            closed = f"the link to `{self.name}` is closed in this process. Make a new Runner."
            raise BittrueError(f"{self._failure}\n{closed}".lstrip())
        self._pipes.unsent += b"%s %d\n" % (kind.encode(), len(payload))
        self._pipes.unsent += payload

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
        if chunk := self._pipes.read(seconds):
            self._received += chunk
        elif chunk is not None:
            self._ended()
        else:
            way_out = "raise the timeout" if patience else f"set {PATIENCE} to more seconds"
            self._fail(
                f"was silent for {seconds:g} s, and was stopped. If it is just slow, {way_out}.",
                RunTimeoutError,
            )

    def _ended(self) -> NoReturn:
        self._pipes.read_last_words(EXIT_SECONDS)
        match self._pipes.process.returncode:
            case None:
                how = "closed its output"
            case status if status < 0:
                how = f"was killed by signal {-status}"
            case status:
                how = f"exited with status {status}"
        self._fail(f"{how} before it had answered. Check the device, and the command by hand.")

    def _fail(self, what: str, error: type[BittrueError] = BittrueError) -> NoReturn:
        self.close()
        log = as_text(self._pipes.log).strip()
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
