"""`bittrue.quantize`, and the steps of it that `compile` and `deploy` share."""

from collections.abc import Iterable
from dataclasses import replace

import onnx_ir as ir

from bittrue import graph, quantizer
from bittrue.api.requests import QuantizeRequest, QuantizingRequest, takes
from bittrue.backends import formats
from bittrue.core.errors import BittrueError
from bittrue.core.facts import store_facts, stored_facts
from bittrue.core.files import StrPath, refuse_overwrite, suffix_of
from bittrue.core.float_modes import default_float_modes
from bittrue.core.options import Importing, Reading, keywords
from bittrue.core.state import stored_pairs
from bittrue.core.stated import record_override
from bittrue.data import Data, Dataset, open_samples
from bittrue.data.recipe import Recipe, recipe_of
from bittrue.data.text.conventions import stated
from bittrue.data.text.fit import check_tokenizer, uses_stated_tokenizer
from bittrue.engines.base import TensorInfo
from bittrue.graph.dataflow import table_rows
from bittrue.graph.edit import dims
from bittrue.graph.shape_variants import ShapeVariants, load_variants
from bittrue.quantizer import Quantized, Settings
from bittrue.quantizer.prequantized import dequantized, is_dynamic
from bittrue.targets.profile import Profile
from bittrue.tasks import validate_labels
from bittrue.tasks.class_names import remember_names
from bittrue.verdict.stored import destination

__all__ = ["Quantized", "open_for", "quantize", "quantize_loaded", "remember_recipe"]

_REQUANTIZED = (
    "the model was dynamically quantized, so it was dequantized and then calibrated. "
    "Its weights keep their earlier rounding, which starting from the float model avoids."
)


@takes(QuantizeRequest)
@default_float_modes()
def quantize(request: QuantizeRequest) -> Quantized:
    """Quantize a model to standard QDQ ONNX, and save it if there is an `output`.

    `precision` is int8 when there is `calibration` data, and fp32 otherwise. What is quantized already is
    kept as it is. Look at the result's `ok` and `warnings`: a poor result raises nothing.
    """
    if request.output is not None:
        request = _for_output(request, request.output)
    model, variants = load_variants(graph.load, request.model, **keywords(Importing, request))
    remember_recipe(model, request)
    result = quantize_loaded(model, request.calibration, request, variants)
    result = replace(result, inputs=[request.model, *result.inputs])
    if request.output is None:
        return result
    result.save(output := str(destination(request.output, ok=result.ok)))
    warnings = list(result.warnings)
    if result.variants and not result.variants.is_single:
        warnings.append(
            f"{output} has only the greatest sizes. For a plan of each, give these options to `compile`."
        )
    return replace(result, output=output, warnings=warnings)


def _for_output(request: QuantizeRequest, output: StrPath) -> QuantizeRequest:
    """With the target that the file's suffix implies. Refuses before the long work what cannot be saved."""
    refuse_overwrite(output, *(value for key, value in vars(request).items() if key != "output"))
    if request.calibration is None and not (request.precision or request.layer_precision):
        raise BittrueError("int8 needs sample inputs. Give some with --calib, or choose --precision bf16.")
    if request.target == "host" and suffix_of(output) == ".tflite":
        request = replace(request, target="tflite")
    formats.written_to(output, Profile.load(request.target))
    return request


def quantize_loaded(
    model: ir.Model, data: Data | None, request: QuantizingRequest, variants: ShapeVariants | None
) -> Quantized:
    """Quantize a canonical model. A `Dataset` is used as it was opened."""
    settings, notes = Settings.of(request, request.label_offset), []
    if data is not None and is_dynamic(model):
        model, variants, notes = dequantized(model), variants and variants.then(dequantized), [_REQUANTIZED]
    formats.check(model, settings.target)
    dataset = None
    if isinstance(data, Dataset):
        dataset = data.knowing(stored_facts(model.metadata_props))
    elif data is not None:
        dataset = open_for(model, data, request, calibrating=True)
    files = [request.preprocess, request.target, *(dataset.paths if dataset else ())]
    result = quantizer.quantize(model, dataset, settings, variants)
    if variants and result.applied_to:
        variants = variants.then(result.applied_to)
    result = replace(result, warnings=[*notes, *result.warnings])
    return replace(
        result, inputs=files, variants=variants, recipe_origin=dataset.recipe_origin if dataset else None
    )


def remember_recipe(model: ir.Model, options: Reading) -> None:
    if options.preprocess is not None:
        carried = model.metadata_props.get(graph.RECIPE_KEY)
        given, facts = Recipe.load(options.preprocess), stored_facts(model.metadata_props)
        recipe = recipe_of(given, carried, facts) or given
        check_tokenizer(recipe, _infos(model.graph.inputs), table_rows(model.graph), carried, facts)
        if recipe.origin == given.origin:
            record_override(model.metadata_props)
        model.metadata_props[graph.RECIPE_KEY] = recipe.to_toml()
        store_facts(model.metadata_props, text=stated(recipe, stored_facts(model.metadata_props)))
    if options.classes is not None:
        remember_names(model.metadata_props, options.classes, options.label_offset)


def open_for(model: ir.Model, data: Data, options: Reading, *, calibrating: bool = False) -> Dataset:
    """`data` as feeds for a canonical model. Without `preprocess`, the model's own recipe serves."""
    pairs = stored_pairs(model.metadata_props)
    inputs = _infos(value for value in model.graph.inputs if value.name not in pairs.values())
    outputs = _infos(value for value in model.graph.outputs if value.name not in pairs)
    dataset = open_samples(
        data,
        inputs,
        recipe=options.preprocess,
        carried=model.metadata_props.get(graph.RECIPE_KEY),
        calibrating=calibrating,
        labels=options.labels,
        classes=options.classes,
        limit=options.limit,
        channels_last=options.channels_last,
        outputs=outputs,
        stateful=bool(pairs),
        facts=stored_facts(model.metadata_props),
    )
    unchecked = options.preprocess is not None or uses_stated_tokenizer(dataset)
    warnings = check_tokenizer(dataset.feeder.recipe if unchecked else None, inputs, table_rows(model.graph))
    return validate_labels(
        replace(dataset, sample_warnings=[*warnings, *dataset.sample_warnings]), outputs, options.label_offset
    )


def _infos(values: Iterable[ir.Value]) -> list[TensorInfo]:
    return [TensorInfo(str(v.name), dims(v), v.dtype.numpy()) for v in values if v.dtype]
