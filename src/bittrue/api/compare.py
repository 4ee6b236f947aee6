"""`compare`: two dumps, tensor by tensor."""

from dataclasses import replace

from bittrue.api.requests import CompareRequest, takes
from bittrue.core.errors import BittrueError
from bittrue.core.float_modes import default_float_modes
from bittrue.evaluation import dumps
from bittrue.evaluation.comparing import Comparison, compare_dumps
from bittrue.evaluation.opening import name_of


@takes(CompareRequest)
@default_float_modes()
def compare(request: CompareRequest) -> Comparison:
    """Check each tensor of `expected` against `actual`.

    `dtype` is that of raw files; by default, that of the other side. Integers are dequantized by the
    scales in their dump, else by `scales` (an artifact or a JSON file), else by `scale`.
    """
    if request.zero_point and request.scale is None:
        raise BittrueError("--zero-point goes with --scale. Give both.")
    known = dumps.read_scales(request.scales, request.model) if request.scales else {}
    common = None if request.scale is None else dumps.checked_scale(request.scale, request.zero_point)
    actual, expected = (
        replace(
            dump, scales={**(dict.fromkeys(dump.tensors, common) if common else {}), **known, **dump.scales}
        )
        for dump in map(dumps.read_dump, (request.actual, request.expected))
    )
    limits, dtype = None if request.exact else request.tolerance, request.dtype
    checks, unchecked, drifts = compare_dumps(
        actual, expected, limits, dumps.raw_type(dtype) if dtype else None
    )
    names = name_of(request.actual), name_of(request.expected)
    return Comparison(*names, limits, checks, unchecked, request.allow_absent, drifts)
