"""The default quantizer's time and peak memory, as whole processes.

    python benchmarks/quantizing.py MODEL.onnx RECIPE.toml IMAGES [COUNT...]

A count larger than the folder repeats its images, each with a line of its own drawn in, since identical
samples are left out.
"""

import itertools
import sys
import tempfile
from pathlib import Path

from PIL import Image, ImageDraw
from process import measure


def fill(folder: Path, images: list[Path], count: int) -> None:
    for index, path in zip(range(count), itertools.cycle(images), strict=False):
        image = Image.open(path).convert("RGB")
        if repeat := index // len(images):
            x = image.width // 2 + 4 * repeat
            ImageDraw.Draw(image).line((x, 0, x, image.height), "grey")
        image.save(folder / f"{index}.jpg", quality=95)


def main(model: str, recipe: str, images: str, *counts: str) -> None:
    print("| Samples | Seconds | Peak MB |\n|--:|--:|--:|")
    for count in map(int, counts or (4, 100, 1000)):
        with tempfile.TemporaryDirectory() as samples, tempfile.TemporaryDirectory() as out:
            fill(Path(samples), sorted(Path(images).iterdir()), count)
            options = "--calib", samples, "--preprocess", recipe, "-o", Path(out, "quantized.onnx")
            seconds, megabytes = measure("-m", "bittrue.cli", "quantize", model, *options)
        print(f"| {count:,} | {seconds:.0f} | {megabytes:,.0f} |", flush=True)


if __name__ == "__main__":
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])
