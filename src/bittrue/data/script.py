"""Code in the user's own Python file. It runs only if they name it, and never because a model does."""

import functools
import sys
import types
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from bittrue.core.errors import BittrueError
from bittrue.core.files import StrPath
from bittrue.data.tables import read_text


@dataclass(frozen=True)
class Script:
    """A function or a class. It carries the file's source, so that it can travel to a cluster."""

    path: str
    name: str
    source: str = field(repr=False)

    @classmethod
    def read(cls, path: StrPath, name: str) -> Self:
        return cls(str(path), name, read_text(path))

    def __str__(self) -> str:
        """As a model stores it."""
        return f"{Path(self.path).name}:{self.name}"

    @functools.cache  # noqa: B019 - a process sees a script or two, and each must run once
    def load(self, kind: str = "function") -> Any:
        module = types.ModuleType(f"bittrue_recipe_{Path(self.path).stem}")
        module.__file__ = self.path
        sys.modules[module.__name__] = module
        try:
            exec(compile(self.source, self.path, "exec"), vars(module))
        except Exception as error:
            raise BittrueError(f"{self.path} failed to load: {error!r}. Fix the script.") from error
        if not callable(found := getattr(module, self.name, None)):
            raise BittrueError(f"{self.path} has no {kind} {self.name!r}. Write {self.path}:{kind.upper()}.")
        return found

    def __call__(self, argument: Any) -> Any:
        return self.load()(argument)
