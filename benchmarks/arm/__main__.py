"""Instructions and modelled cycles on Arm cores, beside ONNX Runtime's own aarch64 build.

    python benchmarks/arm [MODEL...] [--cores CORE...] [--fp32] [--blocks N [--assembly]]

Each cell is millions of cycles, with millions of instructions in brackets. ONNX Runtime runs with uint8 and
with int8 activations, and the ratio is its fewer cycles over ours. Its counts are kept in build/arm.
This needs no Arm CPU, but Debian 12's gcc-aarch64-linux-gnu, libstdc++6-arm64-cross, qemu-user and llvm-19.
"""

import argparse
import hashlib
import json
import statistics
import sys
from collections import Counter
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1]))

import cores
import onnx
import peers
import programs
from cores import Block

import bittrue

MODELS = ["resnet18", "mobilenet_v2", "squeezenet"]
I8MM = "neoverse-n2"


def ours(name: str, core: str, fp32: bool, *options: str) -> list[Block]:
    path = programs.BUILD / f"{name}.fp32.btm" if fp32 else peers.ours(name)
    program = programs.bittrue_run()
    if not path.exists():
        bittrue.compile(peers.model_path(name), shapes=peers.SHAPES.get(name)).save(path)
    return cores.count(core, [program, path, "--repeat", "{}", *options])


def theirs(name: str, core: str, peer: str) -> list[Block]:
    model = peers.prepared(name) if peer == "ort-fp32" else peers.build(name, peer)
    program, digest = programs.ort_run(), hashlib.sha256(model.read_bytes()).hexdigest()[:16]
    if not (kept := program.with_name(f"{name}.{peer}.{core}.{digest}.json")).exists():
        graph = onnx.load(model).graph
        shape = [size.dim_value for size in graph.input[0].type.tensor_type.shape.dim]
        command = [program, model, "{}", graph.output[0].name, graph.input[0].name, *shape]
        kept.write_text(json.dumps(cores.count(core, command)))
    return [Block(*fields) for fields in json.loads(kept.read_text())]


def millions(blocks: list[Block]) -> float:
    return sum(block.instructions for block in blocks) / 1e6


def dearest(core: str, costs: Counter[Block], count: int, assembly: bool) -> str:
    """Each block's share of the cycles, its cycles and length for one pass, and what it is made of."""
    lines = []
    for block, cost in costs.most_common(count):
        code = cores.assembly(core, block.code)
        mix = Counter(line.split()[0] for line in code).most_common(6)
        size = f"{cost / block.runs:4.0f} cycles, {len(code):3} instructions in {block.function}"
        lines.append(f"{cost / costs.total():6.1%} {size}: {', '.join(f'{n} {name}' for name, n in mix)}")
        lines += [f"\t{line}" for line in code if assembly]
    return "\n".join(lines)


def cycle_rows(core: str, args: argparse.Namespace, rivals: list[str]) -> list[str]:
    """Print a row for each model and one for their mean, and return the listings that --blocks asks for."""
    ratios, listings = [], []
    for name in args.models:
        runs = {"bittrue": ours(name, core, args.fp32)} | {peer: theirs(name, core, peer) for peer in rivals}
        costs = {runtime: cores.cycles(core, blocks) for runtime, blocks in runs.items()}
        ratios.append(min(costs[peer].total() for peer in rivals) / costs["bittrue"].total())
        cells = (f"{costs[each].total() / 1e6:.1f} ({millions(runs[each]):.1f})" for each in runs)
        print(f"| {core} | {name} | {' | '.join(cells)} | {ratios[-1]:.2f} |", flush=True)
        for runtime in runs if args.blocks else ():
            listing = dearest(core, costs[runtime], args.blocks, args.assembly)
            listings.append(f"\n{runtime}, {name} on {core}:\n{listing}")
    print(
        f"| {core} | Geometric mean |{' |' * (1 + len(rivals))} **{statistics.geometric_mean(ratios):.2f}** |"
    )
    return listings


def i8mm_rows(models: list[str], rivals: list[str]) -> None:
    print("\n| Millions of instructions | `neoni8mm` | `neondot` | Ratio | ONNX Runtime's fewest with i8mm |")
    print("|---|--:|--:|--:|--:|")
    for name in models:
        best, dot = millions(ours(name, I8MM, False)), millions(ours(name, I8MM, False, "--isa", "neondot"))
        rival = min(millions(theirs(name, I8MM, peer)) for peer in rivals)
        print(f"| {name} | {best:.1f} | {dot:.1f} | {best / dot:.2f} | {rival:.1f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--cores", nargs="+", choices=cores.CORES, default=list(cores.CORES))
    parser.add_argument("--fp32", action="store_true", help="compare float builds instead")
    parser.add_argument("--blocks", type=int, metavar="N", help="list each run's N dearest blocks of code")
    parser.add_argument("--assembly", action="store_true", help="and their instructions")
    args = parser.parse_args()
    rivals = ["ort-fp32"] if args.fp32 else ["ort-fast", "ort-signed"]
    listings = []
    if modelled := [core for core in args.cores if core != I8MM]:
        print(f"| Core | Model | bittrue | {' | '.join(rivals)} | Ratio |")
        print("|---|---" + "|--:" * (len(rivals) + 2) + "|")
        listings = [listing for core in modelled for listing in cycle_rows(core, args, rivals)]
    if I8MM in args.cores and not args.fp32:
        i8mm_rows(args.models, rivals)
    print(*listings, sep="\n")


if __name__ == "__main__":
    main()
