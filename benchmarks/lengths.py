"""Whether a sentence has the same bytes alone and in any batch or plan, on each kernel set and in the
simulator.

python benchmarks/lengths.py [MODEL...]
"""

import hashlib
import sys
from pathlib import Path

import peers

# isort: split
import transformer_peers as models

import bittrue
from bittrue import Runner
from bittrue.engines.native import isas

LENGTHS, BATCHES = (16, 32, 64), (1, 4)
SENTENCE = "A gentle, funny film."
# Its neighbours, which take it to each plan.
OTHERS = ["Dull.", *(" ".join(["It goes on and on."] * count) for count in (4, 9))]


def ours(name: str, batches: bool = False) -> Path:
    """The default artifact with three lengths, and perhaps two batches. One quantization gives both."""
    if not models.reads_text(name):
        return models.ours(name)
    paths = [peers.CACHE / f"{name}.{kind}.btm" for kind in ("lengths", "batches")]
    if not paths[batches].exists():
        batch, length = models.dims(name)
        options = {"preprocess": models.recipe_path(name), "dims": {batch: 1, length: LENGTHS}}
        quantized = bittrue.quantize(models.model_path(name), models.calibration_path(name), **options)
        for path, values in zip(paths, (1, BATCHES), strict=True):
            bittrue.compile(quantized, dims={batch: values}).save(path)
    return paths[batches]


def answers(runner: Runner) -> list[str]:
    """A hash of the sentence's output in each company."""
    tokens = next(iter(bittrue.tokenize(SENTENCE, runner).values())).shape[1]
    companies = [[], *([other] for other in OTHERS), OTHERS]
    found = []
    for feeds in (bittrue.tokenize([*company, SENTENCE], runner) for company in companies):
        for rows in (slice(None), slice(-1, None)):  # and alone, with that company's padding
            (output,) = runner.run({name: array[rows] for name, array in feeds.items()}).values()
            found.append(hashlib.sha256(output[-1, :tokens].tobytes()).hexdigest()[:16])
    return found


def main():
    print("| Model | Runs | Different answers |\n|---|--:|--:|")
    for name in sys.argv[1:] or filter(models.reads_text, models.MODELS):
        path = ours(name, batches=True)
        found = [each for isa in isas() for each in answers(Runner(path, isa=isa, threads=2))]
        found += answers(Runner(path, "simulator"))
        print(f"| {name} | {len(found)} | {len(set(found))} |", flush=True)


if __name__ == "__main__":
    main()
