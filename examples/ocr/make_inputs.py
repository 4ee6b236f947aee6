"""Writes PP-OCR's list of characters, and rendered lines to calibrate and test on, beside this file.

python make_inputs.py MODEL.onnx [COUNT]
"""

import string
import sys
from pathlib import Path

import numpy as np
import onnx
from PIL import Image, ImageDraw, ImageFilter, ImageFont

HERE = Path(__file__).parent
WORDS = """Total Invoice Street Gate Platform Exit Order Serial Batch Weight Price Room North River Station
Market green apple coffee before open closed until keep frozen made valid from ticket number""".split()  # noqa: SIM905


def line(random):
    """A word or two and a code, with some blur and noise."""
    code = "".join(random.choice(list(string.ascii_uppercase + string.digits * 3), random.integers(3, 7)))
    text = " ".join(random.permutation([*random.choice(WORDS, random.integers(1, 3)), code]))
    font = ImageFont.load_default(int(random.integers(16, 30)))
    paper, ink = (tuple(random.integers(*span, 3).tolist()) for span in ((150, 256), (0, 110)))
    image = Image.new("RGB", (max(int(font.getlength(text)) + 12, 6 * font.size), font.size + 10), paper)
    ImageDraw.Draw(image).text((6, image.height / 2), text, ink, font, anchor="lm")
    pixels = np.asarray(image.filter(ImageFilter.GaussianBlur(random.uniform(0, 1.3))))
    noisy = pixels + random.normal(0, random.uniform(0, 14), pixels.shape)
    return Image.fromarray(noisy.clip(0, 255).astype(np.uint8)), text


def main(model, count=200):
    metadata = {entry.key: entry.value for entry in onnx.load(model).metadata_props}
    (HERE / "characters.txt").write_text(metadata["character"], "utf-8")
    for seed, name in enumerate(("calib", "test")):
        (HERE / name).mkdir(exist_ok=True)
        random, rows = np.random.default_rng(seed), []
        for number in range(int(count)):
            image, text = line(random)
            image.save(HERE / name / f"{number}.png")
            rows.append(f"{name}/{number}.png\t{text}\n")
        (HERE / f"{name}.txt").write_text("".join(rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
