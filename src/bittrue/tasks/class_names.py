"""The names of a model's classes: the user's, the model's own, and those of the two best-known sets."""

from collections.abc import MutableMapping, Sequence

from bittrue.core.facts import store_facts, stored_facts
from bittrue.core.files import StrPath
from bittrue.data import Dataset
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
    if file is not None:
        return _read(file)
    return list(recipe.task.classes) if recipe and recipe.task else []


def stated_names(dataset: Dataset, count: int | None, offset: int = 0) -> list[str]:
    """The model's own, or those that it was built with: one for each label, before `offset` is added."""
    stated = dataset.feeder.facts.get("outputs", {})
    names = list(map(str, stated.get("names", ())))
    if len(names) != count:
        names = shifted_names(names, stated.get("label_offset", 0))
    return shifted_names(names, -offset)


def remember_names(metadata: MutableMapping[str, str], file: StrPath, offset: int) -> None:
    """Keep --classes in a model's facts."""
    stated = {**stored_facts(metadata).get("outputs", {}), "names": _read(file), "label_offset": offset}
    store_facts(metadata, outputs=stated)


def were_given(dataset: Dataset) -> bool:
    """Whether the stated names are a user's --classes, and not what an exporter left."""
    return "label_offset" in dataset.feeder.facts.get("outputs", {})


def _read(file: StrPath) -> list[str]:
    return list(SETS.get(str(file)) or read_classes(file))


def shifted_names(names: Sequence[str], by: int) -> list[str]:
    """With each name's number raised `by` this."""
    return [*[""] * min(by, 1 << 16), *names[max(-by, 0) :]] if names else []
