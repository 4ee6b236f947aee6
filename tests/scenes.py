"""Coloured squares on grey, a detector and a segmenter that find them, and their labels in each format."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import onnx
from onnx import helper
from PIL import Image
from tiny import save_model

NAMES, IDS = ["red", "green", "blue"], [1, 4, 7]
HEIGHT, WIDTH, SQUARE = 64, 96, 16  # of an image; the models see it at half that size
SIDE, STRIDE = 48, 8
COLOURS = np.eye(3) * 2 - 1  # what each class responds to
KEYPOINTS, SIGMAS = (0.25, 0.5, 0.75), [0.08, 0.1, 0.12]  # shares of a square's diagonal
SEGMENT = 'std = 255\n[task]\nkind = "segment"\n'


def detector(path, classes=(0, 1, 2), batch=1):
    """Its output is YOLOv8's, with a box of one cell for each cell."""
    cells = SIDE // STRIDE
    centres = (np.indices((cells, cells))[::-1] + 0.5) * STRIDE
    boxes = np.concatenate([centres, np.full_like(centres, STRIDE)]).reshape(1, 4, -1).repeat(batch, 0)
    weights = (
        np.ones((len(classes), 3, STRIDE, STRIDE)) * COLOURS[list(classes), :, None, None] * 12 / STRIDE**2
    )
    nodes = [
        helper.make_node("Conv", ["images", "w", "b"], ["logits"], strides=[STRIDE] * 2),
        helper.make_node("Sigmoid", ["logits"], ["maps"]),
        helper.make_node("Constant", [], ["shape"], value_ints=[batch, len(classes), -1]),
        helper.make_node("Reshape", ["maps", "shape"], ["scores"]),
        helper.make_node("Concat", ["boxes", "scores"], ["output0"], axis=1),
    ]
    ports = {"images": [batch, 3, SIDE, SIDE]}, {"output0": [batch, 4 + len(classes), cells**2]}
    return save_model(path, nodes, *ports, w=weights, b=[-6] * len(classes), boxes=boxes)


def segmenter(path, classes=(0, 1, 2)):
    weights = np.vstack([np.zeros(3), COLOURS[list(classes)] * 20])[..., None, None]
    ports = {"x": [1, 3, HEIGHT // 2, WIDTH // 2]}, {"y": [1, 4, HEIGHT // 2, WIDTH // 2]}
    return save_model(
        path, [helper.make_node("Conv", ["x", "w", "b"], ["y"])], *ports, w=weights, b=[3, 0, 0, 0]
    )


def ultralytics(path, task, end_to_end=False, **metadata):
    """`detector`, as Ultralytics exports one for its task. The keypoints lie on each square's diagonal."""
    model, cells = onnx.load(detector(path)), (SIDE // STRIDE) ** 2
    centres = (np.indices((SIDE // STRIDE,) * 2)[::-1].reshape(2, -1) + 0.5) * STRIDE
    points = [np.vstack([centres + (share - 0.5) * STRIDE, np.full(cells, 0.9)]) for share in KEYPOINTS]
    extras = {"detect": "", "pose": ", points", "segment": ", scores"}[task]
    nodes = f"output0 = Concat<axis=1>(boxes, scores{extras})"
    if end_to_end:
        nodes = f"""all = Concat<axis=1>(corners, scores{extras}) rows = Transpose<perm=[0,2,1]>(all)
            best = ReduceMax<keepdims=0>(scores, one) top, order = TopK(best, ten) flat = Squeeze(order)
            chosen = Gather<axis=1>(rows, flat) box = Slice(chosen, zero, four, two)
            own = Slice(chosen, four, seven, two) rest = Slice(chosen, seven, many, two)
            score = ReduceMax(own, two) number = ArgMax<axis=2>(own) label = Cast<to=1>(number)
            output0 = Concat<axis=2>(box, score, label{", rest" if extras else ""})"""
    outputs = "output0, output1" if task == "segment" else "output0"
    nodes += " output1 = Conv(images, colours, dark)" if task == "segment" else ""
    tail = onnx.parser.parse_graph(f"tail () => ({outputs}) {{ {nodes} }}")
    numbers = {"zero": 0, "one": 1, "two": 2, "four": 4, "seven": 7, "ten": 10, "many": 99}
    constants = {name: np.int64([n]) for name, n in numbers.items()} | {
        "points": np.float32([np.vstack(points)]),
        "corners": np.float32([np.vstack([centres - STRIDE / 2, centres + STRIDE / 2])]),
        "colours": np.float32(COLOURS[..., None, None] * 20),
        "dark": np.float32([-3] * 3),
    }
    used = {name for node in tail.node for name in node.input}
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(x, n) for n, x in constants.items() if n in used
    )
    del model.graph.node[-1], model.graph.output[:]
    model.graph.node.extend(tail.node), model.graph.output.extend(tail.output)
    stated = {"task": task, "imgsz": [SIDE, SIDE], "names": dict(enumerate(NAMES)), "end2end": end_to_end}
    stated |= {"kpt_shape": [len(KEYPOINTS), 3]} if task == "pose" else {}
    helper.set_model_props(model, {key: str(value) for key, value in (stated | metadata).items()})
    onnx.save(onnx.shape_inference.infer_shapes(model, data_prop=True), path)
    return path


def make(folder, count=12, slips=False):
    """The first image is empty. With `slips`, some labels are a few pixels off, and some are missing."""
    random, places = (
        np.random.default_rng(0),
        np.argwhere(np.ones((HEIGHT // SQUARE, WIDTH // SQUARE))) * SQUARE,
    )
    for name in ("images/val", "labels/val", "masks/val", "xml"):
        (folder / name).mkdir(parents=True)
    objects = []
    for index in range(count):
        pixels = random.integers(100, 128, (HEIGHT, WIDTH, 3), np.uint8)
        mask, found = np.zeros((HEIGHT, WIDTH), np.uint8), []
        for number, (top, left) in enumerate(random.permutation(places)[: 3 * bool(index)].tolist()):
            square = np.s_[top : top + SQUARE, left : left + SQUARE]
            pixels[square], mask[square] = np.eye(3)[number] * random.integers(190, 256), number + 1
            slip = int(random.integers(0, 8)) * slips
            found += [(number, left + slip, top, SQUARE - slip, SQUARE)] * (slip < 7)
        Image.fromarray(pixels).save(folder / f"images/val/{index}.png")
        Image.fromarray(mask).save(folder / f"masks/val/{index}.png")
        objects.append(found)
    write_labels(folder, objects)
    (folder / "names.txt").write_text("\n".join(NAMES))
    (folder / "segment.toml").write_text(SEGMENT)
    return SimpleNamespace(
        folder=folder,
        images=folder / "images/val",
        json=folder / "val.json",
        yaml=folder / "data.yaml",
        objects=objects,
        detector=detector(folder / "detector.onnx"),
        segmenter=segmenter(folder / "segmenter.onnx"),
        segment=folder / "segment.toml",
    )


def outline(x, y, w, h):
    return np.array([[x, y], [x + w, y], [x + w, y + h], [x, y + h]])


def keypoints(x, y, w, h):
    return np.array([[x + share * w, y + share * h] for share in KEYPOINTS])


def as_ultralytics(s, task, numbers=3):
    """The data.yaml of a copy of the set, with lines for `task`."""
    shutil.copytree(s.images, (folder := s.folder / task) / "images/val")
    (folder / "labels/val").mkdir(parents=True)
    for index, rows in enumerate(s.objects):
        lines = []
        for c, x, y, w, h in rows:
            values = (outline(x, y, w, h) / (WIDTH, HEIGHT)).ravel().tolist()
            if task == "pose":
                values = [(x + w / 2) / WIDTH, (y + h / 2) / HEIGHT, w / WIDTH, h / HEIGHT]
                values += [
                    n for p in (keypoints(x, y, w, h) / (WIDTH, HEIGHT)).tolist() for n in (*p, 2)[:numbers]
                ]
            lines.append(" ".join(map(str, [c, *values])) + "\n")
        (folder / f"labels/val/{index}.txt").write_text("".join(lines))
    more = f"kpt_shape: [{len(KEYPOINTS)}, {numbers}]\nkpt_oks_sigmas: {SIGMAS}\n" if task == "pose" else ""
    (folder / "data.yaml").write_text(f"train: images/val\nval: images/val\nnames: {NAMES}\n{more}")
    return folder / "data.yaml"


def write_labels(folder, objects):
    """`objects` has for each image its rows of class, left, top, width and height."""
    images = [
        {"id": 100 + i, "file_name": f"{i}.png", "width": WIDTH, "height": HEIGHT}
        for i in range(len(objects))
    ]
    boxes = [(100 + index, IDS[c], box) for index, rows in enumerate(objects) for c, *box in rows]
    annotations = [
        {"id": n, "image_id": owner, "category_id": c, "bbox": box, "area": box[2] * box[3], "iscrowd": 0}
        | {"segmentation": [outline(*box).ravel().tolist()], "num_keypoints": len(KEYPOINTS)}
        | {"keypoints": [n for point in keypoints(*box).tolist() for n in (*point, 2)]}
        for n, (owner, c, box) in enumerate(boxes, 1)
    ]
    categories = [{"id": id, "name": name} for id, name in zip(IDS, NAMES, strict=True)]
    content = {"info": {}, "images": images, "annotations": annotations, "categories": categories[::-1]}
    (folder / "val.json").write_text(json.dumps(content))
    (folder / "data.yaml").write_text(
        f"path: /elsewhere\ntrain: images/val\nval: images/val\nnames: {NAMES}\n"
    )
    for index, rows in enumerate(objects):
        lines = [
            f"{c} {(x + w / 2) / WIDTH} {(y + h / 2) / HEIGHT} {w / WIDTH} {h / HEIGHT}\n"
            for c, x, y, w, h in rows
        ]
        (folder / f"labels/val/{index}.txt").write_text("".join(lines))
        corners = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>".format
        items = [
            f"<object><name>{NAMES[c]}</name><bndbox>{corners(x, y, x + w, y + h)}</bndbox></object>\n"
            for c, x, y, w, h in rows
        ]
        size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"
        (folder / f"xml/{index}.xml").write_text(f"<annotation>{size}\n{''.join(items)}</annotation>")
