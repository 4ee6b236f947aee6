"""Prints the angle at one joint of each pose in an image.

python angles.py MODEL IMAGE FIRST JOINT LAST
"""

import sys

import numpy as np

import bittrue


def main(model, image, *numbers):
    for record in bittrue.predict(model, image).records:
        x, y, visibility = np.reshape(record["keypoints"], (-1, 3))[[int(number) for number in numbers]].T
        first, joint, last = x + 1j * y
        angle = abs(np.angle((first - joint) * np.conj(last - joint), deg=True))
        print(record["name"], f"{angle:.0f} degrees" if visibility.min() >= 0.5 else "not visible")


if __name__ == "__main__":
    main(*sys.argv[1:])
