"""The forms in which a quantized model can leave bittrue."""
