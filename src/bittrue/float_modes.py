"""The CPU's float modes, which NumPy's results depend on as much as C's."""

import contextlib
import ctypes
import sys
from collections.abc import Iterator

_LIBM = ctypes.CDLL(None)  # Python links it
_FENV_BYTES = 256  # more than any fenv_t
if sys.platform == "darwin":
    _FE_DFL_ENV = ctypes.byref(ctypes.c_char.in_dll(_LIBM, "_FE_DFL_ENV"))
else:
    _FE_DFL_ENV = ctypes.c_void_p(-1)  # as in glibc and musl


@contextlib.contextmanager
def default_float_modes() -> Iterator[None]:
    """Round to nearest and keep subnormals, on this thread and those that it starts. Also a decorator.

    Merely loading a library that was built with -ffast-math turns on flush-to-zero.
    """
    callers = ctypes.create_string_buffer(_FENV_BYTES)
    _LIBM.fegetenv(callers)
    _LIBM.fesetenv(_FE_DFL_ENV)
    try:
        yield
    finally:
        _LIBM.fesetenv(callers)
