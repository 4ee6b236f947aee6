"""Making .tflite files, and looking inside them."""

import bittrue
from bittrue.backends.tflite.flatbuffer import listed_operators


def written(model, samples, folder, target="tflite", **options):
    result = bittrue.quantize(model, samples, target=target, **{"effort": "fast"} | options)
    (path := folder / "model.tflite").unlink(missing_ok=True)
    result.save(path)
    return result, path


def operators(path):
    return listed_operators(path.read_bytes())
