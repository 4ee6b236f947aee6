"""Classify a 28x28 grey image with the example's .tflite file, as firmware would: with LiteRT alone."""

import sys
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from PIL import Image

MEAN, STD = 73, 90  # from the recipe
CLASSES = (Path(__file__).parents[1] / "fashion_mnist/classes.txt").read_text().splitlines()

interpreter = Interpreter(sys.argv[1])
interpreter.allocate_tensors()
(image,), (scores,) = interpreter.get_input_details(), interpreter.get_output_details()

scale, zero_point = image["quantization"]
pixels = np.asarray(Image.open(sys.argv[2]), np.float32).reshape(image["shape"])  # channels last
steps = np.rint((pixels - MEAN) / STD / scale) + zero_point
interpreter.set_tensor(image["index"], steps.clip(-128, 127).astype(np.int8))
interpreter.invoke()
print(CLASSES[interpreter.get_tensor(scores["index"]).argmax()])
