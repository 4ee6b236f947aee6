"""Gated activations: a scale for each channel around SiLU and hard-swish, with plain int8 operators.

Both are `x * gate(x)`. Given `y = gain * x`, a depthwise 1x1 layer recovers `x` for the gate alone, and
`y * gate(x)` is the activation with the same gain. So equalization's gains pass through.
"""

from collections.abc import Mapping

import numpy as np

from bittrue.program.ops import Activation
from bittrue.quantizer.algorithms.ranges import SHUT
from bittrue.quantizer.algorithms.weights import Inputs, round_weights
from bittrue.quantizer.layers import Floats, name_of
from bittrue.quantizer.params import QuantParams
from bittrue.quantizer.placement import Swish
from bittrue.quantizer.qdq.plan import Gate, Plan, Weights
from bittrue.targets.profile import Rules


def gate_for(swish: Swish, plan: Plan, gains: Mapping[str, Floats], rules: Rules) -> Gate:
    source, silu = name_of(swish.source), swish.kind == Activation.SILU
    form = plan.formats.get(source, "fp32")
    weights = None
    if source in gains:
        slope, middle = (1, 0) if silu else (1 / 6, 0.5)
        weights = Weights((slope / gains[source]).reshape(-1, 1, 1), np.full_like(gains[source], middle))
    if not isinstance(form, QuantParams):
        return Gate(swish.kind, source, form, form, form, weights)
    if weights:
        weights = round_weights(weights, Inputs(float(form.scale), None, gains[source]), rules)
    shut, wide = SHUT[Activation.SILU], form.zero_point.itemsize == 2
    argument = QuantParams.over((shut, -shut), "int16" if wide else "int8", rules)
    if wide:
        opening = QuantParams(np.float32(2**-15), np.int16(0))
    else:  # NPUs fix the logistic's scale at a power of two, at the cost of its last step
        steps = 127 if rules.symmetric else 255
        scale = 1 / (steps + (silu or rules.power_of_two))
        opening = QuantParams(np.float32(scale), np.int8(0) if rules.symmetric else np.uint8(0))
    return Gate(swish.kind, source, form, argument, opening, weights)
