"""The runtime's sources as one C file, and the configuration that lets a compiler drop unused code."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from bittrue.backends.firmware.layout import Layout
from bittrue.backends.firmware.steps import runtime_sources
from bittrue.program import View
from bittrue.program.ops import (
    Cell,
    Combination,
    Conv,
    Function,
    Lrn,
    Map,
    Op,
    Recur,
    Resize,
    Scatter,
    Softmax,
    Then,
)
from bittrue.program.tensors import FLOAT32

# Kernels come before the operators, which call them directly.
_SOURCES = (
    "firmware/config.h",
    "kernels/portable/portable.c",
    "kernels/micro/micro.c",
    "kernels/kernels.c",
    "src/view.c",
    "src/ops/ops.c",
    "src/ops/*.c",
    "firmware/device.c",
)
_INCLUDE_PATH = ("include", "src", "kernels")


def amalgamate() -> str:
    """The same text for every model. Each file appears once, where it is first included."""
    root, seen = runtime_sources(), set[Path]()

    def lines(path: Path) -> Iterator[str]:
        if path in seen:
            return
        seen.add(path)
        yield f"\n/* ==== {path.relative_to(root).as_posix()} ==== */\n"
        for line in path.read_text("utf-8").splitlines(keepends=True):
            if include := re.match(r'#include "(.+?)"', line):
                candidates = (Path(root, folder, include[1]) for folder in (path.parent, *_INCLUDE_PATH))
                found = next(candidate for candidate in candidates if candidate.is_file())
                yield from lines(Path(os.path.normpath(found)))
            else:
                yield line

    return "".join(
        line for pattern in _SOURCES for path in sorted(root.glob(pattern)) for line in lines(path)
    )


@dataclass(frozen=True)
class Config:
    """What a model uses of the runtime, by the names in C. runtime/firmware/config.h describes each."""

    operators: list[str]
    kernels: dict[str, list[str]]
    features: dict[str, int]
    loaded_types: list[str]
    stored_types: list[str]
    functions: list[Function]
    most_views: int


def configure(layout: Layout) -> Config:
    ops = [step.op for step in layout.steps]
    convs = [op for op in ops if isinstance(op, Conv)]
    thens = {op.then for op in ops if isinstance(op, Resize)}
    thens |= {Then.LOG_SOFTMAX if op.logarithm else Then.SOFTMAX for op in ops if isinstance(op, Softmax)}
    # Where two kernels take the same input, the one with narrower weights is faster and must come first.
    found = sorted(
        {kernel for step in layout.steps for kernel in step.kernels},
        key=lambda kernel: (kernel.weights.itemsize, kernel.symbol),
    )
    kernels = {f"{kind}s": [k.symbol for k in found if k.kind == kind] for kind in ("gemm", "depthwise")}
    return Config(
        operators=[f"bt_{kind.__name__.lower()}_operator" for kind in layout.kinds],
        kernels={field: symbols for field, symbols in kernels.items() if symbols},
        features={
            "DEPTHWISE": bool(kernels["depthwises"]),
            "ACTIVATIONS": sum({1 << conv.activation for conv in convs if conv.activation}),
            "TABLES": any(conv.table for conv in convs),
            "ARGMAX": Then.ARGMAX in thens,
            "SOFTMAX": not thens.isdisjoint((Then.SOFTMAX, Then.LOG_SOFTMAX)),
            "LOG_SOFTMAX": Then.LOG_SOFTMAX in thens,
            "BOUNDED_CELLS": any(isinstance(op, Recur) and op.cell == Cell.LSTM_BOUNDED for op in ops),
            "BYTE_OUTPUTS": any(conv.out.dtype.itemsize == 1 for conv in convs),
        },
        loaded_types=_types([view for step in layout.steps for view in step.reads]),
        stored_types=_types([op.out for op in ops]),
        functions=sorted({function for op in ops for function in _applied(op)}),
        most_views=max(len(op.views()) for op in ops),
    )


def _types(views: list[View]) -> list[str]:
    return sorted({f"BT_{dtype.name.upper()}" for dtype in (FLOAT32, *(view.dtype for view in views))})


def _applied(op: Op) -> list[Function]:
    """The functions that the operator passes to the `apply` kernel."""
    if isinstance(op, Map):
        return [function for function, _ in op.formula()]
    if isinstance(op, Scatter) and op.combination != Combination.NONE:
        return [Function[op.combination.name]]
    if isinstance(op, Lrn) and op.beta != 0.75:  # that power is two square roots
        return [Function.POW]
    return []
