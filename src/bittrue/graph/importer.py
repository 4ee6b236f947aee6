"""The order of the passes."""

import os
from collections.abc import Collection, Mapping, Sequence

import onnx_ir as ir
from onnx_ir.passes import common

from bittrue.errors import BittrueError
from bittrue.float_modes import default_float_modes
from bittrue.graph import affine, check, gemm, half, pads, ports, refusals, slices
from bittrue.graph.batch import Rebatcher
from bittrue.graph.edit import IR_VERSION, OPSET, Editor
from bittrue.graph.read import Source, read
from bittrue.graph.sweep import sweep


@default_float_modes()
def load(
    source: Source,
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    batch: int | None = None,
    outputs: Sequence[str] | None = None,
    supported: Collection[str] | None = None,
) -> ir.Model:
    """Return `source` in canonical form, and leave `source` as it was.

    `shapes` and `batch` fix the inputs, and `outputs` cuts the graph. With `supported`, any other
    operator that remains is refused.
    """
    try:
        model = read(source)
        if outputs:
            ports.cut(model.graph, outputs)
        common.RemoveUnusedNodesPass()(model)
        if outputs:
            ports.drop_unused_inputs(model.graph)
        rebatcher = Rebatcher(*ports.fix_inputs(model.graph, shapes or {}, batch))
        original = model.clone()
        _canonicalize(model, rebatcher, supported)
        if rebatcher.needs_proof and rebatcher.new > 2 * rebatcher.old and check.is_too_large(model.graph):
            # A smaller batch is rewritten in the same way, and can be checked.
            load(source, shapes=rebatcher.doubled(model.graph), outputs=outputs, supported=supported)
        else:
            check.check(original, model, rebatcher)
    except BittrueError as error:
        if isinstance(source, str | os.PathLike) and not str(error).startswith(str(source)):
            raise BittrueError(f"{source}: {error}") from error
        raise
    return model


def _canonicalize(model: ir.Model, rebatcher: Rebatcher, supported: Collection[str] | None) -> None:
    editor = Editor(model.graph)
    sweep(editor, supported, rebatcher)
    model.ir_version = IR_VERSION
    model.opset_imports[""] = OPSET
    common.RemoveUnusedNodesPass()(model)
    refusals.refuse_unsupported(model.graph, supported)

    half.widen_float16(editor)
    sweep(editor, supported)
    for rewrite in (pads.fold_pads, slices.fuse_slices, gemm.make_gemms, affine.fold_affine):
        rewrite(editor)
    common.RemoveUnusedNodesPass()(model)
    sweep(editor, supported)
    common.RemoveUnusedNodesPass()(model)
    common.RemoveUnusedOpsetsPass()(model)
