"""How far each tool's INT8 model is from the float one, all calibrated on the same 100 images.

    python benchmarks/accuracy.py [MODEL...]

For a classifier it counts flips: the evaluation images whose top class differs from the float model's.
For other models it gives each output's SQNR on 100 evaluation images. Exits 1 if a goal is missed.
"""

import argparse
import statistics
from collections import Counter, defaultdict

import numpy as np
import peers
from runtimes import row

import bittrue

CLASSIFIERS = ("resnet18", "resnet50", "efficientnet_lite0", "mobilenet_v1_025", "squeezenet")
OTHERS = ("yolox_nano", "yunet", "ultraface_slim", "deeplab_v3", "ppocr_v4_det", "ppocr_v4_rec", "espcn")
PARTS = {"yolox_nano": {"boxes": np.s_[..., :4], "scores": np.s_[..., 4:]}}  # of one output, judged apart
TOOLS = (*peers.PEERS, "bittrue")
GOAL = 0.33  # the geometric mean of our flips over the best peer's


def load(name, tool):
    """A function from feeds to the list of outputs."""
    if tool in peers.PEERS:
        return peers.load(name, tool)
    if tool == "float":
        runner = bittrue.Runner(peers.model_path(name), shapes=peers.SHAPES.get(name))
    else:
        runner = bittrue.Runner(peers.ours(name))
    return lambda feeds: list(runner.run(feeds).values())


def answers(name, tool, dataset):
    """The top class for each image. Those of the float model and the peers are kept between runs."""
    kept = peers.CACHE / f"{name}.{tool}.answers.npy"
    if tool != "bittrue" and kept.exists():
        return np.load(kept)
    run = load(name, tool)
    found = np.array([run(sample.feeds)[0].argmax() for sample in dataset])
    if tool != "bittrue":
        kept.parent.mkdir(parents=True, exist_ok=True)
        np.save(kept, found)
    return found


def classifiers(names):
    row("Flips (top-1 %)", "float", *TOOLS, "bittrue / best peer", header=True)
    ratios = []
    for name in names:
        dataset = peers.dataset(name, peers.evaluation_path(name))
        offset = max(bittrue.Runner(peers.model_path(name)).outputs[0].shape) - 1000  # a background class
        labels = np.array([entry.label for entry in dataset.entries]) + offset
        found = {tool: answers(name, tool, dataset) for tool in ("float", *TOOLS)}
        flips = {tool: int((classes != found["float"]).sum()) for tool, classes in found.items()}
        ratios.append(flips["bittrue"] / min(flips[peer] for peer in peers.PEERS))
        row(
            name,
            *(f"{flips[t]} ({100 * (found[t] == labels).mean():.1f})" for t in found),
            f"{ratios[-1]:.2f}",
        )
    mean = statistics.geometric_mean(ratios)
    print(f"\nGeometric mean: {mean:.2f}\n")
    return mean <= GOAL and max(ratios) <= 1


def others(names):
    row("SQNR, dB", "output", *TOOLS, header=True)
    met = True
    for name in names:
        dataset = peers.dataset(name, peers.evaluation_path(name))
        outputs = [
            info.name
            for info in bittrue.Runner(peers.model_path(name), shapes=peers.SHAPES.get(name)).outputs
        ]
        runs = {tool: load(name, tool) for tool in ("float", *TOOLS)}
        energy = defaultdict(Counter)  # of the signal, and of each tool's error
        for index in range(0, len(dataset), len(dataset) // 100):
            feeds = dataset[index].feeds
            results = {tool: run(feeds) for tool, run in runs.items()}
            for position, output in enumerate(outputs):
                expected = results["float"][position].astype(np.float64)
                for label, part in PARTS.get(name, {output: ...}).items():
                    for tool in runs:
                        values = expected if tool == "float" else results[tool][position] - expected
                        energy[label][tool] += np.square(values[part]).sum()
        for label, sums in energy.items():
            row(name, label, *(f"{10 * np.log10(sums['float'] / sums[tool]):.1f}" for tool in TOOLS))
            met &= bool(sums["bittrue"] <= sums["ort-exact"])
    return met


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", default=CLASSIFIERS + OTHERS)
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - {*CLASSIFIERS, *OTHERS}:
        parser.error(f"unknown models {sorted(unknown)}: choose from {', '.join(CLASSIFIERS + OTHERS)}")
    met = [
        table(names)
        for table, known in ((classifiers, CLASSIFIERS), (others, OTHERS))
        if (names := [name for name in arguments.models if name in known])
    ]
    raise SystemExit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
