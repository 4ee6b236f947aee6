"""`load`: reads a model, fixes its inputs, runs the passes in order and checks the result."""

import contextlib
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated

import onnx_ir as ir
from onnx_ir.passes import common

from bittrue.core.errors import BittrueError, DynamicShapeError
from bittrue.core.float_modes import default_float_modes
from bittrue.core.options import Importing, Keyword, takes
from bittrue.graph import check, ports, shape_check, unsupported
from bittrue.graph.constants import advice, bind_constants
from bittrue.graph.edit import IR_VERSION, OPSET
from bittrue.graph.editor import Editor
from bittrue.graph.facts import settle
from bittrue.graph.facts.recipe import fix_stated_size
from bittrue.graph.passes import fold_affine, pads_and_slices, transformers
from bittrue.graph.passes.indices_to_float import compute_indices_in_float
from bittrue.graph.passes.matmul_to_gemm import make_gemms
from bittrue.graph.passes.rebatch import Rebatcher
from bittrue.graph.passes.sweep import sweep
from bittrue.graph.passes.widen_float16 import widen_float16
from bittrue.graph.ports import largest, share_batch
from bittrue.graph.read import SOURCE_NAMES, Source, read


@dataclass(frozen=True)
class LoadRequest(Importing):
    source: Annotated[
        Source, Keyword("An ONNX or a .tflite file, or a model in memory, which is left as it was.")
    ]
    _: KW_ONLY
    supported: Annotated[Collection[str] | None, Keyword("Refuse any other operator that remains.")] = None
    objections: Annotated[unsupported.Objections | None, Keyword("Finds more to list in that refusal.")] = (
        None
    )
    plain: Annotated[
        bool, Keyword("Only infer shapes and fold constants, which leaves the same nodes at any size.")
    ] = False


@takes(LoadRequest)
@default_float_modes()
def load(request: LoadRequest) -> ir.Model:
    """Import a model in canonical form. Of a dimension's several values in `dims`, it takes the greatest."""
    source, supported, shapes, batch = request.source, request.supported, request.shapes, request.batch
    outputs, constants = request.outputs, request.constants
    try:
        model = read(source, request)
        fix_stated_size(model, source, request)
        named = largest(model.graph, request.dims)
        share_batch(model.graph, named, shapes or {})
        bind_constants(model.graph, constants or {}, shapes or {})
        pairs = ports.declare_state(model, request.state)
        if outputs:
            ports.cut(model.graph, [*outputs, *pairs])
        common.RemoveUnusedNodesPass()(model)
        shapes = {name: shape for name, shape in (shapes or {}).items() if name not in (constants or {})}
        for name in ports.drop_unused_inputs(model.graph) if outputs else ():
            shapes.pop(name, None)
        shapes = ports.state_shapes(model.graph, pairs, shapes, bool(batch or named)) | shapes
        own = _at_own_sizes(model, shapes, batch, named, supported)
        try:
            rebatcher = Rebatcher(*ports.fix_inputs(model.graph, shapes, batch, named))
        except DynamicShapeError as error:
            raise DynamicShapeError(f"{error} {advice(model.graph)}".strip()) from None
        original = model.clone()
        editor = Editor(model.graph)
        sweep(editor, supported, rebatcher)
        if request.plain:
            return common.RemoveUnusedNodesPass()(model).model
        compute_indices_in_float(editor)
        model.ir_version, model.opset_imports[""] = IR_VERSION, OPSET
        common.RemoveUnusedNodesPass()(model)
        unsupported.refuse_unsupported(model.graph, supported, request.objections)
        if shapes or named:
            shape_check.check_fit(model.graph, own)
        _rewrite(model, editor, supported)
        ports.check_state(model)
        if rebatcher.needs_proof and rebatcher.new > 2 * rebatcher.old and check.is_too_large(model.graph):
            # A smaller batch is rewritten in the same way, and can be checked.
            doubled = rebatcher.doubled(model.graph)
            load(source, shapes=doubled, outputs=outputs, constants=constants, supported=supported)
        else:
            known = isinstance(source, ir.Model) and SOURCE_NAMES in source.graph.meta and not shapes
            check.check(original, model, rebatcher, known=known)
        settle(model, source)
    except BittrueError as error:
        if isinstance(source, str | os.PathLike) and not str(error).startswith(str(source)):
            raise type(error)(f"{source}: {error}") from error
        raise
    return model


def _at_own_sizes(
    model: ir.Model,
    shapes: Mapping[str, Sequence[int]],
    batch: int | None,
    named: dict[str, int],
    supported: Collection[str] | None,
) -> ir.Graph | None:
    """The swept graph at the sizes that its file gives, if `shapes` change any but the batch."""
    with contextlib.suppress(BittrueError):  # a fault that matters shows again at the new sizes
        if sizes := ports.own_shapes(model.graph, shapes):
            graph = model.clone().graph
            rebatcher = Rebatcher(*ports.fix_inputs(graph, sizes, batch, named))
            sweep(Editor(graph), supported, rebatcher)
            return graph
    return None


def _rewrite(model: ir.Model, editor: Editor, supported: Collection[str] | None) -> None:
    widen_float16(editor)
    sweep(editor, supported)
    pads_and_slices.fold_pads(editor)
    pads_and_slices.fuse_slices(editor)
    make_gemms(editor)
    fold_affine.fold_affine(editor)
    common.RemoveUnusedNodesPass()(model)
    sweep(editor, supported)
    common.RemoveUnusedNodesPass()(model)
    pads_and_slices.crop_convolutions(editor)
    transformers.standardize(model, editor)
    common.RemoveUnusedNodesPass()(model)
    common.RemoveUnusedOpsetsPass()(model)
