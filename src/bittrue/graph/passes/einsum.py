"""Einsum as MatMul, Transpose and ReduceSum. A product with a constant is then a layer like any other."""

import itertools
import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from bittrue.graph.edit import attribute, dims
from bittrue.graph.editor import Editor

Sizes = Mapping[str, int]  # by the letter
_ELLIPSIS = "76543210"  # the letters of the axes that it stands for, which line up from the last


class Term(NamedTuple):
    value: ir.Value
    letters: str


def einsum(editor: Editor, node: ir.Node) -> ir.Value:
    values = [value for value in node.inputs if value is not None]
    subscripts, wanted = _parse(attribute(node, "equation"), [len(dims(value)) for value in values])
    sizes = dict.fromkeys("".join(subscripts), 1)
    for value, letters in zip(values, subscripts, strict=True):
        for letter, size in zip(letters, dims(value), strict=True):
            (sizes[letter],) = np.broadcast_shapes((sizes[letter],), (size,))
    terms = [_distinct(editor, Term(*each), sizes) for each in zip(values, subscripts, strict=True)]

    def needed_after(pair: Sequence[Term]) -> set[str]:
        return set(wanted).union(*(term.letters for term in terms if not any(term is own for own in pair)))

    def result_size(pair: Sequence[Term]) -> int:
        return _size(needed_after(pair) & set(pair[0].letters + pair[1].letters), sizes)

    while len(terms) > 1:
        pair = min(itertools.combinations(terms, 2), key=result_size)
        left, right = sorted(pair, key=lambda term: term.value.const_value is not None)
        product = _product(editor, left, right, needed_after(pair), sizes)
        terms = [product, *(term for term in terms if term is not left and term is not right)]
    return editor.op("Identity", _arranged(editor, _summed(editor, terms[0], wanted), wanted, sizes))


def _parse(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """The letters of each input and of the output, with every ellipsis spelled out."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    inputs = []
    for text, rank in zip(left.split(","), ranks, strict=True):
        inputs.append(text.replace("...", _ELLIPSIS[len(_ELLIPSIS) - (rank - len(text) + 3) :]))
        if len(inputs[-1]) != rank:
            raise ValueError(f"{text!r} does not name {rank} axes")
    counts = Counter("".join(inputs))
    if not arrow:
        right = "..." + "".join(
            sorted(name for name, count in counts.items() if count == 1 and name.isalpha())
        )
    output = right.replace("...", "".join(filter(counts.get, _ELLIPSIS)))
    if len(counts.keys() & output) != len(output):
        raise ValueError(f"its output {right!r} repeats an axis, or has one that no input has")
    return inputs, output


def _distinct(editor: Editor, term: Term, sizes: Sizes) -> Term:
    """Without the axes that are broadcast, and with only the diagonal of those that share a letter."""
    value, shape = term.value, dims(term.value)
    letters = "".join(name for name, size in zip(term.letters, shape, strict=True) if size == sizes[name])
    if letters != term.letters:
        value = editor.reshape(value, [sizes[name] for name in letters])
    while twice := next((name for name in letters if letters.count(name) > 1), None):
        first, last, n = letters.index(twice), letters.rindex(twice), sizes[twice]
        others = [axis for axis in range(len(letters)) if axis not in (first, last)]
        letters = "".join(letters[axis] for axis in others) + twice
        square = editor.transpose(value, [*others, first, last])
        flat = editor.reshape(square, [*(sizes[name] for name in letters[:-1]), n * n])
        value = editor.op("Gather", flat, editor.ints(np.arange(n) * (n + 1)), axis=-1)
    return Term(value, letters)


def _summed(editor: Editor, term: Term, kept: Collection[str]) -> Term:
    if not (axes := [axis for axis, name in enumerate(term.letters) if name not in kept]):
        return term
    total = editor.op("ReduceSum", term.value, editor.ints(axes), keepdims=0)
    return Term(total, "".join(name for name in term.letters if name in kept))


def _product(editor: Editor, left: Term, right: Term, needed: set[str], sizes: Sizes) -> Term:
    left, right = (_summed(editor, a, needed.union(b.letters)) for a, b in ((left, right), (right, left)))
    shared = [name for name in left.letters if name in right.letters]
    batch, inner = ("".join(name for name in shared if (name in needed) == stays) for stays in (True, False))
    rows, columns = ("".join(name for name in side.letters if name not in shared) for side in (left, right))
    a = _arranged(editor, left, [*batch, rows, inner], sizes)
    b = _arranged(editor, right, [*batch, inner, columns], sizes)
    product, letters = editor.op("MatMul" if inner else "Mul", a, b), batch + rows + columns
    if len(rows) == len(columns) == 1:
        return Term(product, letters)
    return Term(editor.reshape(product, [sizes[name] for name in letters]), letters)


def _arranged(editor: Editor, term: Term, groups: Sequence[str], sizes: Sizes) -> ir.Value:
    """With one axis for each group of letters."""
    moved = editor.transpose(term.value, [term.letters.index(name) for name in "".join(groups)])
    if all(len(group) == 1 for group in groups):
        return moved
    return editor.reshape(moved, [_size(group, sizes) for group in groups])


def _size(letters: Collection[str], sizes: Sizes) -> int:
    return math.prod(sizes[name] for name in letters)
