"""The CPU's float modes, which NumPy's results depend on as much as C's."""

import contextlib
import ctypes
import functools
import sys
from collections.abc import Callable, Iterator

if sys.platform == "win32":
    _CONTROL = ctypes.CDLL("ucrtbase")._controlfp
    _ROUNDING_AND_FLUSHING = 0x300 | 0x3000000  # _MCW_RC and _MCW_DN, whose defaults are 0

    def _set_defaults() -> Callable[[], object]:
        callers = _CONTROL(0, 0)
        _CONTROL(0, _ROUNDING_AND_FLUSHING)
        return functools.partial(_CONTROL, callers, _ROUNDING_AND_FLUSHING)

else:
    _LIBM = ctypes.CDLL(None)  # Python links it
    _FENV_BYTES = 256  # more than any fenv_t
    # FE_DFL_ENV is an object's address on Apple's systems and on Android, and -1 in glibc and musl.
    _DEFAULTS = getattr(_LIBM, "_FE_DFL_ENV", getattr(_LIBM, "__fe_dfl_env", ctypes.c_void_p(-1)))

    def _set_defaults() -> Callable[[], object]:
        """Returns what undoes it."""
        callers = ctypes.create_string_buffer(_FENV_BYTES)
        _LIBM.fegetenv(callers)
        _LIBM.fesetenv(_DEFAULTS)
        return functools.partial(_LIBM.fesetenv, callers)


@contextlib.contextmanager
def default_float_modes() -> Iterator[None]:
    """Round to nearest and keep subnormals, on this thread and those that it starts. Also a decorator.

    Merely loading a library that was built with -ffast-math turns on flush-to-zero.
    """
    restore = _set_defaults()
    try:
        yield
    finally:
        restore()
