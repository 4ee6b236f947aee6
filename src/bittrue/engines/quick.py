"""The usual call of a model, with as little Python in it as can be."""

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bittrue.engines.base import TensorInfo, Tensors
from bittrue.engines.locks import RunLock
from bittrue.native import capi

MOST_BYTES = 1 << 16  # of a port. Up to here, copying it is faster than asking NumPy for an address.

# A name, a shape, a type, any array of our own, and the argument that points at that or at the caller's.
_Port = tuple[str, tuple[int, ...], np.dtype[Any], NDArray[Any] | None, capi.Buffer]


class QuickCall:
    """A call of bt_run whose arguments are made once. For small ports they point at arrays of its own."""

    def __init__(
        self,
        handle: ctypes.c_void_p,
        busy: RunLock,
        inputs: Sequence[TensorInfo],
        outputs: Sequence[TensorInfo],
    ) -> None:
        arguments: list[object] = [handle]
        sides: list[list[_Port]] = []
        for infos in (inputs, outputs):
            buffers = (capi.Buffer * len(infos))()
            arguments += [ctypes.byref(buffers), ctypes.c_size_t.from_param(len(infos))]
            sides.append([_port(info, buffer) for info, buffer in zip(infos, buffers, strict=True)])
        self._inputs, ports = sides
        self._names: dict[str, Any] = {info.name: None for info in outputs}  # in the results' order
        self._large_outputs = [port for port in ports if port[3] is None]
        self._small_outputs = [(name, ours) for name, _, _, ours, _ in ports if ours is not None]
        self._forms = {info.name: (info.shape, info.dtype) for info in outputs}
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
            for name, shape, dtype, ours, buffer in self._inputs:
                array = feeds.get(name)
                if type(array) is not np.ndarray or array.shape != shape or array.dtype != dtype:
                    return None
                if ours is not None:
                    ours[...] = array
                elif not _point(buffer, array):
                    return None
            results = self._names.copy()
            for name, shape, dtype, _, buffer in self._large_outputs:
                results[name] = out[name] if out and name in out else np.empty(shape, dtype)
                if not _point(buffer, results[name]):
                    return None
            if self._call():
                return None
            for name, ours in self._small_outputs:
                if out and name in out:
                    out[name][...] = ours
                    results[name] = out[name]
                else:
                    results[name] = ours.copy()
            return results

    def _takes(self, out: Tensors, feeds: Tensors) -> bool:
        others = [*feeds.values()]
        for name, array in out.items():
            if type(array) is not np.ndarray or not array.flags.writeable:
                return False
            if (array.shape, array.dtype) != self._forms.get(name):
                return False
            for other in others:
                if type(other) is not np.ndarray or np.may_share_memory(array, other):
                    return False
            others.append(array)
        return True


def _port(info: TensorInfo, buffer: capi.Buffer) -> _Port:
    ours = np.empty(info.shape, info.dtype) if info.nbytes <= MOST_BYTES else None
    buffer.data, buffer.bytes = None if ours is None else ours.ctypes.data, info.nbytes
    return info.name, info.shape, info.dtype, ours, buffer


def _point(buffer: capi.Buffer, array: NDArray[Any]) -> bool:
    """False if the library cannot use the array as it is."""
    buffer.data = array.ctypes.data
    return array.flags.c_contiguous and array.flags.aligned
