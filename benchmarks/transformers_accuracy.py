"""How far each tool's INT8 transformer is from the float one, and what it scores.

    python benchmarks/transformers_accuracy.py [MODEL...] [--images 1300]

The SQNR is that of the model's output, without padded positions. The score is Spearman's correlation on
STS-B for a model that gives a vector for each token, averaged; for any other, the share of right answers.
Any other encoder in build/models can be named. Exits 1 if a goal is missed.
"""

import argparse

import transformer_peers as transformers

# isort: split
import numpy as np
import peers
from runtimes import row
from scipy.stats import spearmanr

import bittrue

PEERS = (*transformers.PEERS, "openvino-f32")
TOOLS = ("ort-fp32", *PEERS, "bittrue")
LEAD_DB, LOSS, SIZE = 2, 0.3, 0.28  # the goals


def outputs(name, tool, samples):
    """Each sample's rows of output. Those of the float model and the peers are kept between runs."""
    kept = peers.CACHE / f"{name}.{tool}.{len(samples)}.npz"
    if tool != "bittrue" and kept.exists():
        stored = np.load(kept)
        return np.split(stored["rows"], stored["ends"][:-1])
    if tool == "bittrue":
        runner = bittrue.Runner(transformers.ours(name))

        def run(feeds):
            return list(runner.run(feeds).values())

    else:
        run = transformers.load(name, tool)
    found = []
    for sample in samples:
        result = run(sample.feeds)[0]
        found.append(result[sample.feeds["attention_mask"] > 0] if result.ndim == 3 else result.copy())
    if tool != "bittrue":
        np.savez(kept, rows=np.concatenate(found), ends=np.cumsum([len(rows) for rows in found]))
    return found


def score(found, labels):
    vectors = np.array([rows.mean(axis=0) for rows in found])
    if max(map(len, found)) == 1:
        return 100 * (vectors.argmax(axis=1) == labels).mean()
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return 100 * spearmanr((vectors[::2] * vectors[1::2]).sum(axis=1), labels[::2]).statistic


def sqnr(actual, expected):
    actual, expected = (np.concatenate(rows, dtype=np.float64) for rows in (actual, expected))
    return 10 * np.log10(np.square(expected).sum() / np.square(actual - expected).sum())


def measure(name, images, texts):
    dataset = transformers.dataset(name, transformers.evaluation_path(name))
    if transformers.reads_text(name):
        chosen = range(len(dataset))[: texts and texts // 2 * 2]
    else:
        chosen = range(0, len(dataset), max(len(dataset) // images, 1))
    samples = [dataset[index] for index in chosen]
    labels = np.array([float(dataset.written.entries[index].label) for index in chosen])
    found = {tool: outputs(name, tool, samples) for tool in TOOLS}
    scores = {tool: score(found[tool], labels) for tool in TOOLS}
    db = {tool: sqnr(found[tool], found["ort-fp32"]) for tool in TOOLS[1:]}
    lead = db["bittrue"] - max(db[peer] for peer in PEERS)
    size = transformers.ours(name).stat().st_size / transformers.model_path(name).stat().st_size
    cells = (f"{db[tool]:.1f} ({scores[tool]:.2f})" for tool in db)
    row(name, str(len(samples)), f"({scores['ort-fp32']:.2f})", *cells, f"{lead:+.1f}", f"{size:.3f}")
    scored = len(samples) == len(dataset)  # a part is too small to show the loss allowed
    return lead >= LEAD_DB and size <= SIZE and not (scored and scores["ort-fp32"] - scores["bittrue"] > LOSS)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", default=transformers.MODELS)
    parser.add_argument("--images", type=int, default=50, help="how many, from all over the set")
    parser.add_argument("--texts", type=int, help="only the first so many")
    arguments = parser.parse_args()
    row("SQNR, dB (score)", "samples", "float", *TOOLS[1:], "over the best peer", "size", header=True)
    met = [measure(name, arguments.images, arguments.texts) for name in arguments.models]
    raise SystemExit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
