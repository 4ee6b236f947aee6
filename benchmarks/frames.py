"""`bt_preprocess` on a 1080p frame, beside OpenCV and Pillow on one thread.

    python benchmarks/frames.py

The peers only convert and resize, into arrays that they keep. `bt_preprocess` also pads or crops.
"""

from ctypes import byref
from functools import partial

import cv2
import numpy as np
import onnx
import runtimes
from PIL import Image

import bittrue
from bittrue import Recipe
from bittrue.data.image.framing import frame as framing
from bittrue.engines.base import EngineOptions
from bittrue.engines.native import LoadedModel
from bittrue.native import capi

HEIGHT, WIDTH = 1080, 1920
CASES = {
    "Letterbox, 640": (640, Recipe(antialias=False, letterbox=True)),
    "Letterbox, 416": (416, Recipe(antialias=False, letterbox=True)),
    "Stretched, 640": (640, Recipe(antialias=False)),
    "Stretched, 224": (224, Recipe(antialias=False)),
    "Antialiased bilinear, 256 then 224": (224, Recipe(resize=256, crop=224)),
    "Antialiased bicubic, 256 then 224": (224, Recipe(resize=256, crop=224, interpolation="bicubic")),
}


def ours(pixels: np.ndarray, side: int, recipe: Recipe):
    graph = f"g (float[1,3,{side},{side}] x) => (float[1,3,{side},{side}] y) {{ y = Neg(x) }}"
    source = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {graph}')
    model = LoadedModel(
        bittrue.compile(source, preprocess=recipe, camera="rgb").to_bytes(), "", EngineOptions()
    )
    format, out = 1 if pixels.ndim == 3 else 4, np.empty((side, side, 3), np.uint8)
    frame = capi.Frame(
        format=format, width=WIDTH, height=HEIGHT, pixels=pixels.ctypes.data, bytes=pixels.size
    )
    call = partial(
        capi.library().bt_preprocess, model.handle, byref(frame), capi.Buffer(out.ctypes.data, out.size)
    )
    return lambda alive=(model, out): capi.check(call(None), "bt_preprocess")


def theirs(pixels: np.ndarray, side: int, recipe: Recipe) -> runtimes.Calls:
    height, width = framing(recipe, (HEIGHT, WIDTH), (side, side)).scaled
    rgb, out = np.empty((HEIGHT, WIDTH, 3), np.uint8), np.empty((height, width, 3), np.uint8)
    method = cv2.INTER_AREA if recipe.antialias else cv2.INTER_LINEAR

    def converted() -> np.ndarray:
        return pixels if pixels.ndim == 3 else cv2.cvtColor(pixels, cv2.COLOR_YUV2RGB_NV12, rgb)

    calls = {"OpenCV": lambda: cv2.resize(converted(), (width, height), out, interpolation=method)}
    if recipe.antialias:
        kind = Image.Resampling[recipe.interpolation.upper()]
        calls["Pillow"] = partial(Image.fromarray(converted()).resize, (width, height), kind)
    return calls


def main() -> None:
    cv2.setNumThreads(1)
    random = np.random.default_rng(0)
    shapes = {"RGB": (HEIGHT, WIDTH, 3), "NV12": (HEIGHT * 3 // 2, WIDTH)}
    columns = ("bittrue", "OpenCV", "Pillow")
    runtimes.row("ms", "Frame", *columns, "Fastest peer / bittrue", header=True)
    for name, case in CASES.items():
        for format, shape in shapes.items():
            pixels = random.integers(0, 256, shape, np.uint8)
            race = runtimes.race({"bittrue": ours(pixels, *case), **theirs(pixels, *case)}, 3)
            runtimes.row(name, format, *map(race.ms, columns), f"{race.ratio:.2f}")


if __name__ == "__main__":
    main()
