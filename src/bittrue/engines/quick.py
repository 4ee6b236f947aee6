"""The usual call of a small model, with as little Python in it as can be."""

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from bittrue.engines import capi
from bittrue.engines.base import TensorInfo, Tensors
from bittrue.engines.locks import RunLock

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
        self._outputs = [(i.name, x.copy) for i, x in zip(outputs, targets, strict=True)]
        arguments: list[object] = [handle]
        for arrays in (sources, targets):
            buffers = (capi.Buffer * len(arrays))(*(capi.Buffer(x.ctypes.data, x.nbytes) for x in arrays))
            arguments += [ctypes.byref(buffers), ctypes.c_size_t.from_param(len(arrays))]
        # By index, a function comes without `argtypes`, which cost a call of Python for each argument.
        self._call = functools.partial(capi.library()["bt_run"], *arguments, None)
        self._busy = busy

    def run(self, feeds: Any) -> Tensors | None:
        """None for anything unusual, a failure included: the general path then runs it, or says why not."""
        if type(feeds) is not dict or len(feeds) != len(self._inputs):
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
            for name, copy in self._outputs:  # a comprehension is a call more
                results[name] = copy()
            return results
