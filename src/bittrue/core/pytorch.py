"""A PyTorch model becomes an ONNX file, by PyTorch's own exporter, and then goes as any file does."""

import contextlib
import io
import logging
import warnings
import weakref
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from bittrue.core.errors import BittrueError
from bittrue.core.files import scratch_folder

_CLASSES = ("Module", "ExportedProgram", "ONNXProgram")


class ExportedFile(str):
    """The path of a scratch file, which is removed when nothing refers to it."""

    def __repr__(self) -> str:
        return Path(self).stem


def kind_of(model: object) -> str | None:
    """Which of PyTorch's classes `model` has, if any. This does not import PyTorch."""
    bases = (base.__name__ for base in type(model).__mro__ if base.__module__.startswith("torch."))
    return next((name for name in bases if name in _CLASSES), None)


def with_files(models: Mapping[str, Any], example_inputs: Any) -> dict[str, Any]:
    """These arguments, each a model or a list of them, with a file in place of each that is PyTorch's."""
    given = [each for x in models.values() for each in (x if isinstance(x, list | tuple) else [x])]
    if example_inputs is not None and "Module" not in map(kind_of, given):
        raise BittrueError("example_inputs is for a torch.nn.Module, and the model is none. Leave it out.")

    def converted(model: Any, suffix: str = "") -> Any:
        if isinstance(model, list | tuple) and any(map(kind_of, model)):
            return [converted(each, str(index) * (len(model) > 1)) for index, each in enumerate(model)]
        return _exported(model, example_inputs, suffix) if kind_of(model) else model

    return {key: converted(model) for key, model in models.items()}


def _exported(model: Any, example_inputs: Any, suffix: str) -> ExportedFile:
    is_module = kind_of(model) == "Module"
    name = (getattr(model, "original_name", type(model).__name__) if is_module else "model") + suffix
    if is_module and example_inputs is None:
        raise BittrueError(
            f"{name} is a PyTorch module, which is exported by running it. Give example_inputs: a tensor, a "
            "tuple of them, or a dict of keyword arguments."
        )
    with contextlib.ExitStack() as stack:
        path = ExportedFile(stack.enter_context(scratch_folder()) / f"{name}.onnx")
        try:
            with _quietly(), _evaluating(model) if is_module else contextlib.nullcontext():
                _export(model, example_inputs, path)
        except Exception as error:  # from the exporter, or from the model's own code
            raise BittrueError(f"PyTorch could not export {name}: {_explained(error)}") from None
        weakref.finalize(path, stack.pop_all().close)
    return path


def _export(model: Any, example_inputs: Any, path: str) -> None:
    import numpy as np
    import torch

    if kind_of(model) == "ONNXProgram":
        model.save(path)
        return
    given = torch.utils._pytree.tree_map_only(np.ndarray, torch.tensor, example_inputs)
    named = dict(given) if isinstance(given, Mapping) else {}
    ordered = tuple(given) if isinstance(given, list | tuple) else () if named or given is None else (given,)
    if isinstance(model, torch.jit.ScriptModule):  # which only the older exporter takes
        names = [argument.name for argument in model.forward.schema.arguments[1:]][: len(ordered)]
        names = names if all(map(torch.is_tensor, ordered)) else []
        torch.onnx.export(model, ordered, path, kwargs=named, input_names=names, dynamo=False)
        return
    program = torch.onnx.export(model, ordered, kwargs=named, dynamo=True, verbose=False)
    _tidy(program.model, program.exported_program.call_spec.out_spec)
    program.save(path)


def _tidy(model: Any, results: Any) -> None:
    """Name the outputs by the keys that the module returns, and drop the stack traces of its source."""
    from onnx_ir.passes import common

    outputs, keys = model.graph.outputs, results.context
    if not (isinstance(keys, list) and len(keys) == len(outputs) and all(isinstance(k, str) for k in keys)):
        keys = [f"output_{index}" for index in range(len(outputs))] if len(outputs) > 1 else ["output"]
    taken = {value.name for value in model.graph.inputs} | set(model.graph.initializers)
    for value, key in zip(outputs, keys, strict=True):
        if value.producer() and key not in taken:
            value.name = key
    common.NameFixPass()(model)
    common.ClearMetadataAndDocStringPass()(model)


@contextlib.contextmanager
def _evaluating(module: Any) -> Iterator[None]:
    modes = {part: part.training for part in module.modules()}
    try:
        if any(modes.values()):
            module.eval()
        yield
    finally:
        for part, training in modes.items():  # parents come first, and `train` sets their children too
            if part.training != training:
                part.train(training)


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The exporter logs pages, and prints the whole graph when it fails."""
    level = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(level)


def _explained(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    if isinstance(error, ImportError) and error.name == "onnxscript":
        return "its exporter needs another package. Run: pip install onnxscript"
    cause = str(error).strip().partition("\n")[0][:300].rstrip(".")
    if "data-dependent" in cause:
        way_out = (
            "It branches or loops on a tensor's values. Use torch.cond, or pass torch.jit.script(model)."
        )
    else:
        way_out = "Check that the model runs on example_inputs. torch.onnx.export shows the whole report."
    return f"{type(error).__name__}: {cause}. {way_out}"
