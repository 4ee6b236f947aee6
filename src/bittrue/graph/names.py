"""New names that clash with none in a graph."""

from collections import Counter

import onnx_ir as ir


class Names:
    def __init__(self, graph: ir.Graph, separator: str = "_") -> None:
        values = [*graph.inputs, *graph.initializers.values(), *(v for node in graph for v in node.outputs)]
        self._taken = {item.name for item in (*values, *graph)}
        self._repeats: Counter[str] = Counter()
        self._separator = separator

    def fresh(self, stem: str) -> str:
        """`stem` if it is free, and otherwise `stem` with a number."""
        name = stem
        while name in self._taken:
            self._repeats[stem] += 1
            name = f"{stem}{self._separator}{self._repeats[stem]}"
        self._taken.add(name)
        return name
