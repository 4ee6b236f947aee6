"""The usual call of a small model, with as little Python in it as can be."""

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from bittrue.engines.base import TensorInfo, Tensors
from bittrue.engines.locks import RunLock
from bittrue.native import capi

MOST_BYTES = 1 << 16  # of all ports. Up to here, copying them is faster than asking NumPy for addresses.


def is_small(ports: Sequence[TensorInfo]) -> bool:
    return sum(info.nbytes for info in ports) <= MOST_BYTES


class QuickCall:
    """A call of bt_run whose arguments are made once, and point at arrays of its own."""

    def __init__(
        self,
        handle: ctypes.c_void_p,
        busy: RunLock,
        inputs: Sequence[TensorInfo],
        outputs: Sequence[TensorInfo],
    ) -> None:
        sources, targets = ([np.empty(i.shape, i.dtype) for i in side] for side in (inputs, outputs))
        self._inputs = [(i.name, x.shape, x.dtype, x) for i, x in zip(inputs, sources, strict=True)]
        self._outputs = {i.name: x for i, x in zip(outputs, targets, strict=True)}
        arguments: list[object] = [handle]
        for arrays in (sources, targets):
            buffers = (capi.Buffer * len(arrays))(*(capi.Buffer(x.ctypes.data, x.nbytes) for x in arrays))
            arguments += [ctypes.byref(buffers), ctypes.c_size_t.from_param(len(arrays))]
        # By index, a function comes without `argtypes`, which cost a call of Python for each argument.
        self._call = functools.partial(capi.library()["bt_run"], *arguments, None)
        self._busy = busy

    def run(self, feeds: Any, out: Tensors | None) -> Tensors | None:
        """None for anything unusual, a failure included: the general path then runs it, or says why not."""
        if (
            type(feeds) is not dict
            or len(feeds) != len(self._inputs)
            or (out and not self._takes(out, feeds))
        ):
            return None
        with self._busy.lock:
            for name, shape, dtype, ours in self._inputs:
                array = feeds.get(name)
                if type(array) is not np.ndarray or array.shape != shape or array.dtype != dtype:
                    return None
                ours[...] = array
            if self._call():
                return None
            results = {}
            for name, ours in self._outputs.items():
                if out and name in out:
                    results[name] = out[name]
                    out[name][...] = ours
                else:
                    results[name] = ours.copy()
            return results

    def _takes(self, out: Tensors, feeds: Tensors) -> bool:
        others = [*feeds.values()]
        for name, array in out.items():
            ours = self._outputs.get(name)
            if ours is None or type(array) is not np.ndarray or not array.flags.writeable:
                return False
            if array.shape != ours.shape or array.dtype != ours.dtype:
                return False
            for other in others:
                if type(other) is not np.ndarray or np.may_share_memory(array, other):
                    return False
            others.append(array)
        return True
