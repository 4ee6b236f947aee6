"""Running, comparing and scoring models, with a folder for each."""

import importlib
import sys
from types import ModuleType

# Released modules that hold public names, and where they are now.
_MOVED = {
    "bench": "validate.running.bench",
    "compare": "validate.comparing.compare",
    "evaluate": "validate.scoring.evaluate",
    "evaluation": "validate.scoring.evaluation",
    "export": "validate.running.export",
    "metrics": "validate.comparing.metrics",
    "run": "validate.running.run",
    "statistics": "tasks.statistics",
    "verify": "validate.comparing.verify",
}


class _Moved(ModuleType):
    def __getattr__(self, name: str) -> object:
        if name.startswith("__"):  # tools that look through every module must load none
            raise AttributeError(name)
        return getattr(importlib.import_module(f"bittrue.{_MOVED[self.__name__.rpartition('.')[2]]}"), name)


for _name in _MOVED:
    globals()[_name] = sys.modules[f"{__name__}.{_name}"] = _Moved(f"{__name__}.{_name}")
