"""Saves each object of an image as a PNG with a transparent background.

python cut_out.py MODEL IMAGE FOLDER
"""

import sys
from pathlib import Path

from PIL import Image, ImageOps
from pycocotools.mask import decode

import bittrue


def main(model, path, folder):
    Path(folder).mkdir(parents=True, exist_ok=True)
    image = ImageOps.exif_transpose(Image.open(path)).convert("RGBA")
    for number, record in enumerate(bittrue.predict(model, path).records):
        image.putalpha(Image.fromarray(255 * decode(record["segmentation"])))
        if box := image.getbbox():
            image.crop(box).save(file := Path(folder, f"{number}.png"))
            print(file, record["name"], f"{record['score']:.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
