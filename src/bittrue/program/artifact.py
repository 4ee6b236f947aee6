"""One or more compiled models, as a .btm file holds them."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from bittrue.core.errors import BittrueError
from bittrue.core.files import StrPath, read_bytes, replacing
from bittrue.program import reader, writer
from bittrue.program.program import Program


class Artifact:
    """One or more compiled models: the content of a .btm file."""

    def __init__(self, programs: Sequence[Program]) -> None:
        self.programs = list(programs)
        if repeated := [name for name, count in Counter(self.names).items() if count > 1]:
            raise BittrueError(f"two models are named {repeated[0]!r}. Give each its own name.")

    @property
    def names(self) -> list[str]:
        return [program.name for program in self.programs]

    @staticmethod
    def load(path: StrPath) -> "Artifact":
        return Artifact(reader.read(read_bytes(path), str(path)))

    @staticmethod
    def from_bytes(content: bytes) -> "Artifact":
        return Artifact(reader.read(content, "artifact"))

    def to_bytes(self) -> bytes:
        return writer.write(self.programs)

    def save(self, path: StrPath) -> Path:
        with replacing(path) as scratch:
            scratch.write_bytes(self.to_bytes())
        return Path(path)

    def select(self, name: str | None = None) -> Program:
        """The model of this name, or the only one."""
        if name is None and len(self.programs) == 1:
            return self.programs[0]
        if name in self.names:
            return self.programs[self.names.index(name)]
        fault = "holds several models" if name is None else f"has no model {name!r}"
        raise BittrueError(f"the artifact {fault}. Choose one with --model: {', '.join(self.names)}.")
