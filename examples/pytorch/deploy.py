"""Trains a small network for a few seconds, and deploys it in one call.

python examples/pytorch/deploy.py [FOLDER]
"""

import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn

import bittrue


class Clothes(nn.Sequential):
    def __init__(self) -> None:
        stages = [
            (nn.Conv2d(inputs, outputs, 3, 2, 1), nn.BatchNorm2d(outputs), nn.ReLU())
            for inputs, outputs in ((1, 16), (16, 32))
        ]
        super().__init__(*stages[0], *stages[1], nn.Flatten(), nn.Dropout(0.2), nn.Linear(32 * 7 * 7, 10))


data = np.load(Path(__file__).parents[1] / "fashion_mnist/test.npz")
images, labels = torch.tensor(data["image"]), torch.tensor(data["labels"])
seen, unseen = slice(0, len(images) // 2), slice(len(images) // 2, None)

torch.manual_seed(0)
model = Clothes()
optimizer = torch.optim.Adam(model.parameters(), 3e-3)
for rows in torch.randint(seen.stop, (150, 32)):
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(images[rows]), labels[rows]).backward()
    optimizer.step()

result = bittrue.deploy(
    model,
    images[seen][:64],
    sys.argv[1] if len(sys.argv) > 1 else "out/pytorch",
    example_inputs=images[:1],
    evaluation={"input": images[unseen], "labels": labels[unseen]},
)
print(result.verdict)
print("wrote", result.files["artifact"])
sys.exit(not result.ok)
