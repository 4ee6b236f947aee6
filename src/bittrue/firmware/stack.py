"""A bound on firmware's stack, from the graph of calls that GCC writes for -fcallgraph-info."""

import re
from collections import defaultdict
from collections.abc import Collection

from bittrue.firmware.building import Firmware

_LIBRARY = 64  # bytes for memcpy, a long division or a float in software, of which the graph says nothing
_SELF_TEST = 32  # its own frame
_FRAME = re.compile(r'title: "([^"]+)" label: "[^"]*?(\d+) bytes')
_CALL = re.compile(r'sourcename: "([^"]+)" targetname: "([^"]+)"(?: label: "[^":]+:(\d+))?')


def deepest(graph: str, firmware: Firmware) -> tuple[int, str]:
    """The bytes of the deepest chain of calls, and its layer."""
    source = f"{firmware.name}.c"
    graph, lines = graph.replace(f'name: "{source}:', 'name: "'), firmware.files[source].split("\n")
    frames = {name.removeprefix(f"{source}:"): int(size) for name, size in _FRAME.findall(graph)}

    # A call through a pointer may reach any function of its kind.
    pointed = [function for function in firmware.pointed if function.name in frames]
    steps = {f.name: f.file for f in pointed if "bt_step *" in f.parameters}
    products = {f.name for f in pointed if re.search(r"bt_(gemm|depthwise|stack)_args", f.parameters)}
    others = {f.name for f in pointed} - steps.keys() - products
    calls: dict[str, set[str]] = defaultdict(set)
    for caller, called, number in _CALL.findall(graph):
        if called != "__indirect_call":
            calls[caller].add(called)
        elif re.search(r"step->(run|check)\(|->prepare\(", line := lines[int(number) - 1]):
            calls[caller].update(steps)
        else:
            calls[caller].update(others if "kernels->" in line else others | products)

    def depth(function: str, path: Collection[str] = ()) -> int:
        deeper = (depth(called, {*path, function}) for called in calls[function] if called not in path)
        return frames.get(function, _LIBRARY) + max(deeper, default=0)

    file = steps[max(sorted(steps), key=depth)]
    layers = (layer for home, layer in firmware.layer_of.items() if file.startswith(home.removesuffix(".c")))
    return _SELF_TEST + max(map(depth, firmware.exported)), next(layers, firmware.layout.ram_peak)
