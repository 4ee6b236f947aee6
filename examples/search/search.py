"""Deploy MiniLM, search some documents with it, and show that another CPU gives the same embeddings."""

import argparse
import hashlib
import os
import sys
from pathlib import Path

import bittrue

HERE = Path(__file__).parent
REPOSITORY, FILES = "Xenova/all-MiniLM-L6-v2", ("onnx/model.onnx", "tokenizer.json")
QUERIES = ["my wifi stopped working", "when do I get my money back?", "I twisted my foot"]


def download() -> list[Path]:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # it is read on import
    from huggingface_hub import hf_hub_download

    return [Path(hf_hub_download(REPOSITORY, name)) for name in FILES]


def deploy(source: Path | None, output: Path) -> Path:
    model, tokenizer = [source / name for name in FILES] if source else download()
    lengths = {"sequence_length": (16, 32, 64)}
    result = bittrue.deploy(model, HERE / "calib.txt", output, preprocess=tokenizer, dims=lengths)
    print(result.verdict, *result.warnings, sep="\n")
    if not result.ok:
        sys.exit(1)
    print(f"{result.size_bytes / 1e6:.1f} MB, from {result.float_bytes / 1e6:.1f} MB, in {output}\n")
    return result.files["artifact"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("queries", nargs="*", default=QUERIES)
    parser.add_argument("--documents", type=Path, default=HERE / "documents.txt", help="one a line")
    parser.add_argument("--via", action="append", default=[], help="a command that starts bittrue-run")
    parser.add_argument(
        "--source", type=Path, help=f"a folder with {' and '.join(FILES)}, in place of the hub"
    )
    parser.add_argument("--artifact", type=Path, help="one from an earlier run, in place of deploying")
    parser.add_argument("--output", type=Path, default=Path("out/search"))
    options = parser.parse_args()

    documents = list(filter(str.strip, options.documents.read_text("utf-8-sig").splitlines()))
    artifact = options.artifact or deploy(options.source, options.output)
    with bittrue.Runner(artifact) as runner:
        index = bittrue.embed_texts(documents, runner)
        for query in options.queries:
            cosines = index @ bittrue.embed_texts(query, runner)
            print(
                query,
                *(f"  {cosines[row]:.3f}  {documents[row]}" for row in (-cosines).argsort()[:2]),
                sep="\n",
            )
        indexes = [(f"this CPU ({runner.isa})", index)]
    for via in options.via:
        with bittrue.Runner(artifact, via=via) as device:
            indexes.append((f"{via} ({device.isa})", bittrue.embed_texts(documents, device)))

    print(f"\nSHA-256 of the {len(documents)} embeddings:")
    for where, vectors in indexes:
        print(f"  {hashlib.sha256(vectors.tobytes()).hexdigest()[:16]}  {where}")
    if any(vectors.tobytes() != index.tobytes() for _, vectors in indexes):
        sys.exit("FAIL: the embeddings differ.")


if __name__ == "__main__":
    try:
        main()
    except (bittrue.BittrueError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
