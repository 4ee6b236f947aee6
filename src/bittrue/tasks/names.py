"""The names of a model's classes: those that the user gives, and those of the two best-known sets."""

from pathlib import Path

from bittrue.data import Dataset
from bittrue.data.annotations import yolo
from bittrue.data.labels import read_classes

# By COCO's id, from 1. Ten ids have no class.
COCO_BY_ID = tuple(
    name.strip()
    for name in """person, bicycle, car, motorcycle, airplane, bus, train, truck, boat, traffic light,
    fire hydrant, , stop sign, parking meter, bench, bird, cat, dog, horse, sheep, cow, elephant, bear, zebra,
    giraffe, , backpack, umbrella, , , handbag, tie, suitcase, frisbee, skis, snowboard, sports ball, kite,
    baseball bat, baseball glove, skateboard, surfboard, tennis racket, bottle, , wine glass, cup, fork,
    knife, spoon, bowl, banana, apple, sandwich, orange, broccoli, carrot, hot dog, pizza, donut, cake, chair,
    couch, potted plant, bed, , dining table, , , toilet, , tv, laptop, mouse, remote, keyboard, cell phone,
    microwave, oven, toaster, sink, refrigerator, , book, clock, vase, scissors, teddy bear, hair drier,
    toothbrush""".split(",")  # noqa: SIM905 - a list would take 90 lines
)
COCO = tuple(filter(None, COCO_BY_ID))
VOC = tuple(
    """aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse motorbike person
    pottedplant sheep sofa train tvmonitor""".split()  # noqa: SIM905
)
SETS = {"coco": COCO, "voc": VOC}


def given_names(dataset: Dataset) -> list[str]:
    """From --classes, or else from the recipe."""
    recipe, file = dataset.feeder.recipe, dataset.written.classes
    if file is not None and yolo.YAML.fullmatch(str(file)):
        return [name for _, name in sorted(yolo.names(Path(file)).items())]
    if file is not None:
        return list(SETS.get(str(file)) or read_classes(file))
    return list(recipe.task.classes) if recipe and recipe.task else []


def name_of(dataset: Dataset, number: int) -> str:
    names = dataset.classes
    return (names[number] if 0 <= number < len(names) else "") or str(number)
