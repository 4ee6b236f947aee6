"""Train the example model, and write it with its calibration and evaluation images.

Needs torch, onnxscript and pillow, and the Fashion-MNIST files (Debian's dataset-fashion-mnist):

    python train.py [FOLDER_OF_IDX_FILES]
"""

import gzip
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn

HERE = Path(__file__).parent
EPOCHS, BATCH = 5, 64
CALIBRATION_IMAGES, EVALUATION_IMAGES = 64, 1000
MEAN, STD = 73.0, 90.0  # as in recipe.toml


def read_split(folder, split):
    def read(name, header_bytes):
        content = gzip.decompress((folder / f"{split}-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(content, np.uint8, offset=header_bytes)

    return read("images-idx3", 16).reshape(-1, 28, 28), read("labels-idx1", 8).astype(np.int64)


def normalize(images):
    return (torch.tensor(images[:, None], dtype=torch.float32) - MEAN) / STD


def convolution(inputs, outputs, kernel, stride=1, groups=1):
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU())


def separable(inputs, outputs, stride):
    return nn.Sequential(convolution(inputs, inputs, 3, stride, inputs), convolution(inputs, outputs, 1))


def train(images, labels):
    model = nn.Sequential(
        convolution(1, 24, 3, stride=2),
        separable(24, 48, 1),
        separable(48, 64, 2),
        separable(64, 64, 1),
        separable(64, 128, 2),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(128, 10),
    ).to(memory_format=torch.channels_last)
    x, y = normalize(images), torch.tensor(labels)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.02)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, EPOCHS * -(-len(x) // BATCH))
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(x)).split(BATCH):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x[batch]), y[batch]).backward()
            optimizer.step()
            schedule.step()
    return model.to(memory_format=torch.contiguous_format).eval()


def export(model):
    names = {"input_names": ["image"], "output_names": ["scores"]}
    program = torch.onnx.export(model, (torch.zeros(1, 1, 28, 28),), verbose=False, **names)
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with this machine's paths
    program.save(HERE / "model.onnx", external_data=False)


def main():
    torch.manual_seed(0)
    torch.set_num_threads(1)
    folder = Path(sys.argv[1] if len(sys.argv) > 1 else "/usr/share/datasets/fashion-mnist")
    train_images, train_labels = read_split(folder, "train")
    test_images, test_labels = read_split(folder, "t10k")

    (HERE / "calib").mkdir(exist_ok=True)
    for index, image in enumerate(train_images[:CALIBRATION_IMAGES]):
        Image.fromarray(image).save(HERE / "calib" / f"{index:02d}.png")
    np.savez_compressed(
        HERE / "test.npz",
        image=normalize(test_images[:EVALUATION_IMAGES]).numpy(),
        labels=test_labels[:EVALUATION_IMAGES],
    )

    model = train(train_images, train_labels)
    with torch.no_grad():
        hits = (
            torch.cat([model(x).argmax(1) for x in normalize(test_images).split(500)]).numpy() == test_labels
        )
    print(f"top-1: {hits.mean():.2%} on the test split, {hits[:EVALUATION_IMAGES].mean():.2%} on test.npz")
    export(model)


if __name__ == "__main__":
    main()
