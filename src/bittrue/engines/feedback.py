"""State for an engine that has none of its own, by the rules of the C runtime."""

from collections.abc import Iterable

import numpy as np

from bittrue.core.dims import Sizes
from bittrue.core.errors import BittrueError, NotFiniteError
from bittrue.core.state import Form, Pairs, check_pairs
from bittrue.engines.base import Engine, TensorInfo, Tensors
from bittrue.engines.locks import RunLock


class FeedbackEngine(Engine):
    """Feeds each pair's output back as its input, and shows neither among its ports."""

    def __init__(self, inner: Engine, pairs: Pairs) -> None:
        check_pairs(pairs, _forms(inner.inputs), _forms(inner.outputs))
        inputs, outputs = ({info.name: info for info in side} for side in (inner.inputs, inner.outputs))
        self._inner, self._busy = inner, RunLock()
        self._sources = {input: outputs.pop(output) for output, input in pairs.items()}
        self.states = [TensorInfo(name, inputs[name].shape, inputs.pop(name).dtype) for name in self._sources]
        self.inputs, self.outputs = list(inputs.values()), list(outputs.values())
        self.tensors, self.aliases, self.dims = inner.tensors, inner.aliases, inner.dims
        self.recipe, self.isa, self.caveat, self.tables = inner.recipe, inner.isa, inner.caveat, inner.tables
        self.reset()

    def resize(self, sizes: Sizes) -> None:
        self._inner.resize(sizes)
        shown = {info.name for info in self.outputs}
        self.inputs = [info for info in self._inner.inputs if info.name not in self._sources]
        self.outputs = [info for info in self._inner.outputs if info.name in shown]
        self.tensors = self._inner.tensors

    def run(self, feeds: Tensors, out: Tensors, *, raw: bool, timeout: float | None) -> Tensors:
        if name := _not_finite(feeds):
            raise NotFiniteError(
                f"input {name!r} holds NaN or infinity. The state is as it was: skip the frame or repair it."
            )
        with self._busy:
            results = self._inner.run(feeds | self._state, out, raw=raw, timeout=timeout)
            self.device_seconds = self._inner.device_seconds
            self._advance(
                {
                    name: info.dequantize(results[info.name]) if raw else results[info.name]
                    for name, info in self._sources.items()
                }
            )
        return results if self.tensors else {info.name: results[info.name] for info in self.outputs}

    def reset(self) -> None:
        self.restore_state({info.name: np.zeros(info.shape, info.dtype) for info in self.states})

    def read_state(self) -> Tensors:
        return {name: array.copy() for name, array in self._state.items()}

    def restore_state(self, state: Tensors) -> None:
        with self._busy:
            self._advance(state)

    def close(self) -> None:
        self._inner.close()

    def _advance(self, state: Tensors) -> None:
        if name := _not_finite(state):
            raise NotFiniteError(
                f"state {name!r} would hold NaN or infinity, and is left as it was. "
                "Check the values that it came from, or reset it."
            )
        self._state: Tensors = {name: array.copy() for name, array in state.items()}


def with_state(engine: Engine, state: Pairs | None) -> Engine:
    """`engine`, keeping the state that is given, or else the pairs that its model declares."""
    pairs = state or engine.pairs
    try:
        return FeedbackEngine(engine, pairs) if pairs and not engine.states else engine
    except BittrueError:
        engine.close()
        raise


def _forms(ports: Iterable[TensorInfo]) -> dict[str, Form]:
    return {info.name: Form(info.dtype.name, info.shape) for info in ports}


def _not_finite(tensors: Tensors) -> str | None:
    return next((name for name, array in tensors.items() if not np.isfinite(array).all()), None)
