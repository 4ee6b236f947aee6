"""`compare`: two dumps, tensor by tensor."""

from dataclasses import replace

from bittrue.core.errors import BittrueError
from bittrue.core.files import StrPath
from bittrue.core.float_modes import default_float_modes
from bittrue.evaluation import dumps
from bittrue.evaluation.comparing import Comparison, compare_dumps
from bittrue.evaluation.dumps import DumpSource
from bittrue.evaluation.options import name_of
from bittrue.evaluation.tolerance import Tolerance


@default_float_modes()
def compare(
    actual: DumpSource,
    expected: DumpSource,
    *,
    exact: bool = False,
    tolerance: Tolerance = Tolerance(),  # noqa: B008 - it is frozen
    allow_absent: bool = False,
    dtype: str | None = None,
    scales: StrPath | None = None,
    model: str | None = None,
    scale: float | None = None,
    zero_point: int = 0,
) -> Comparison:
    """Check each tensor of `expected` against `actual`.

    `dtype` is that of raw files; by default, that of the other side. Integers are dequantized by the
    scales in their dump, else by `scales` (an artifact or a JSON file), else by `scale`.
    """
    if zero_point and scale is None:
        raise BittrueError("--zero-point goes with --scale. Give both.")
    known = dumps.read_scales(scales, model) if scales else {}
    pair = []
    for dump in map(dumps.read_dump, (actual, expected)):
        common = (
            dict.fromkeys(dump.tensors, dumps.checked_scale(scale, zero_point)) if scale is not None else {}
        )
        pair.append(replace(dump, scales={**common, **known, **dump.scales}))
    limits = None if exact else tolerance
    checks, unchecked, drifts = compare_dumps(
        pair[0], pair[1], limits, dumps.raw_type(dtype) if dtype else None
    )
    return Comparison(name_of(actual), name_of(expected), limits, checks, unchecked, allow_absent, drifts)
