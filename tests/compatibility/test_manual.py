"""What the released manual shows keeps working: its flags, Python names, JSON keys and the C interface.

Nothing else is pinned. A release adds to these lists, and a break takes from them and goes in CHANGELOG.md.
"""

import contextlib
import inspect
import re
import subprocess
from operator import attrgetter
from pathlib import Path
from pkgutil import resolve_name

import pytest
import scenes
import tiny

import bittrue

HERE = Path(__file__).parent
RUNTIME = HERE.parents[1] / "runtime"

# A keyword, and after a colon its flags if they are not the keyword's own.
IMPORT = "shapes:--shape dims:--dim batch outputs constants:--const state"
SAMPLES = "preprocess limit channels_last:--channels-last,--channels-first"
LABELS = "labels classes label_offset"
RUN = f"{IMPORT} {SAMPLES} engine isa threads model via python timeout quantized"
QUANTIZE = f"""{IMPORT} {SAMPLES} {LABELS} calibration:--calib precision layer_precision row_scales plain
    effort ranges percentile max_drop min_sqnr sensitivity target threads"""
MEMORY = "max_flash max_ram max_stack"
COMPARE = "tolerance:--min-cosine,--min-euclidean,--min-sqnr,--max-error allow_absent :--junit,--report"
OPTIONS = {
    "deploy": f"{QUANTIZE} output:-o evaluation:--eval camera isa workers via",
    "inspect": f"{IMPORT} model",
    "estimate": f"{IMPORT} {MEMORY} target precision layer_precision model isa refit",
    "quantize": f"{QUANTIZE} :-o",
    "compile": f"{QUANTIZE} :-o camera name id version:--model-version",
    "run": f"{RUN} data:--input output:-o all_tensors raw workers",
    "predict": f"{RUN} {LABELS} output:-o min_score scores workers",
    "compare": f"{COMPARE} exact dtype scale scales zero_point model",
    "verify": f"{RUN} {COMPARE} data:--input reference :--exact,--no-exact",
    "eval": f"""{RUN} {LABELS} baseline :--baseline-preprocess,--report max_drop min_sqnr scores predictions
        resume skip_unreadable diagnose:--no-diagnose workers scheduler results dtype""",
    "bench": f"{RUN.replace('limit', '')} data:--input warmup repeat workers profile",
    "export": f"{SAMPLES} data:--input output:-o labels classes dtype scale zero_point rounding",
    "embed": f"{MEMORY} output:-o name target model sample:--input preprocess",
}
# The positional parameters in order, and after a * those that are given by keyword.
SIGNATURES = {
    "deploy": "model calibration output",
    "quantize": "model calibration",
    "compile": "model calibration",
    "run": "source data output",
    "predict": "source data output",
    "evaluate": "source data",
    "preprocess": "picture model recipe * format",
    "tokenize": "texts model",
    "embed_texts": "texts model",
    "write_report": "result path",
    "write_junit": "result path",
    "Tolerance": "* min_cosine min_euclidean min_sqnr max_error",
    "Runner": """source engine * threads isa model via python all_tensors shapes dims batch outputs constants
        state""",
    "Runner.run": "self feeds out * raw timeout trim",
    "Runner.resize": "self dims",
    "Runner.restore_state": "self state",
    "Artifact.save": "self path",
    "Recipe.from_toml": "text",
    "graph:load": "source",
    "data:open_dataset": "source inputs * recipe stateful",
}
# Run in this order, since each reads what an earlier one wrote. A list stands for its first item.
JSON_KEYS = {
    "quantize model.onnx --calib data.npz --effort fast --sensitivity --max-drop 50 -o budget.onnx": """
        ok warnings budget.drop sensitivity.{alone_db,share,accumulated_db}""",
    "quantize model.onnx --calib data.npz -o q.onnx": """
        self_check.{samples,held_out,raised,advised,macs_share,time_factor}
        self_check.before.{state,points,metric,sqnr_db,part,collapsed} self_check.after.state""",
    "compile q.onnx -o q.btm": "ok warnings",
    "inspect q.btm": "models.macs_by_precision",
    "estimate q.btm --target kneron": """
        macs weight_bytes traffic_bytes latency_ms frames_per_second cycles bound peak_memory_bytes
        memory_bytes fits cpu_layers figures
        layers.{macs,weight_bytes,traffic_bytes,latency_ms,bound,operators,reason}""",
    "run q.btm --input data.npz --limit 2 -o q.npz": "warnings",
    "compare q.npz q.npz": "ok",
    "verify q.btm --input data.npz --limit 2 --reference q.npz": "ok",
    "eval q.btm data.npz --baseline model.onnx": """
        ok top1 top5 top1_interval agreement drop paired.interval baseline.top1 warnings""",
    "eval detector.onnx data.yaml --preprocess yolov8 --baseline detector.onnx --no-diagnose": """
        map map50 map_interval per_class paired agreement""",
    "eval segmenter.onnx images/val --preprocess segment.toml --no-diagnose": """
        miou pixel_accuracy miou_interval""",
    "embed q.btm --target host -o firmware": """
        constant_bytes arena_bytes state_bytes flash_bytes ram_bytes stack_bytes peaks""",
    "deploy q.onnx --eval data.npz -o out": "ok verdict differences warnings",
}
TOOL_FLAGS = """cores dim dump eval input isa label-offset labels limit load-state model output raw repeat
    save-state threads timeout warmup"""


@pytest.mark.parametrize("command", OPTIONS)
def test_flags_and_keywords(command):
    shown = set(re.findall(r"(?m)(?:^  |, | / )(--?[a-z-]+)", tiny.cli(command, "--help").stdout))
    signature = inspect.signature(getattr(bittrue, {"eval": "evaluate"}.get(command, command)))
    for keyword, _, flags in (word.partition(":") for word in f"{OPTIONS[command]} :--json".split()):
        assert not keyword or signature.bind_partial(**{keyword: None})
        assert set((flags or f"--{keyword.replace('_', '-')}").split(",")) <= shown


@pytest.mark.parametrize("name", SIGNATURES)
def test_signatures(name):
    signature = inspect.signature(resolve_name(f"bittrue{'.' if ':' in name else ':'}{name}"))
    positional, _, keywords = (part.split() for part in SIGNATURES[name].partition("*"))
    bound = signature.bind_partial(*positional, **{keyword: keyword for keyword in keywords})
    assert all(bound.arguments[word] == word for word in (*positional, *keywords))


def test_attributes(tmp_path):
    t = tiny.make(tmp_path)
    artifact, evaluation = bittrue.compile(t.model), bittrue.evaluate(t.model, t.npz)
    quantized = bittrue.quantize(t.model, precision="bf16")
    with bittrue.Runner(artifact) as runner:
        for thing, names in [
            (runner, "inputs outputs states extents dims recipe isa memory clone close reset read_state"),
            (runner.inputs[0], "name shape dtype scale zero_point stored_dtype"),
            (artifact, "ok warnings save summary"),
            (quantized, "ok warnings budget sensitivity self_check save summary"),
            (evaluation, "ok top1 summary"),
            (evaluation.scores[0], "top1_interval"),
            (bittrue.inspect(artifact).models[0], "macs_by_precision"),
            (bittrue.predict(t.model, t.npz), "records"),
        ]:
            attrgetter(*names.split())(thing)
    assert isinstance(artifact, bittrue.Artifact) and issubclass(bittrue.NotFiniteError, bittrue.BittrueError)


def paths_in(value, prefix=""):
    value = value[0] if isinstance(value, list) and value else value
    for key, item in value.items() if isinstance(value, dict) else ():
        yield prefix + key
        yield from paths_in(item, f"{prefix}{key}.")


def test_json_keys(tmp_path):
    tiny.make(tmp_path)
    scenes.make(tmp_path, count=3)
    with contextlib.chdir(tmp_path):
        for command, keys in JSON_KEYS.items():
            parts = (word.removesuffix("}").rpartition("{") for word in keys.split())
            released = {prefix + key for prefix, _, last in parts for key in last.split(",")}
            assert released - set(paths_in(tiny.cli_json(*command.split()))) == set(), command


def test_the_c_interface():
    """Functions with their types, constants with their values, and fields with their places."""
    header = re.sub(r"(?s)/\*.*?\*/", "", (RUNTIME / "include/bittrue.h").read_text())
    found = re.findall(r"#define (BT_MAX_RANK \d+)", header)
    header = " ".join(re.sub(r"(?m)^#.*", "", header).split())
    found += re.findall(r"BT_API ([^;]+);", header) + re.findall(r"BT_\w+ = \d+", header)
    for body, name in re.findall(r"typedef struct \{ ([^}]*); \} (\w+);", header):
        found += [f"{name} {place}: {field}" for place, field in enumerate(body.split("; "))]
    assert set((HERE / "c_api.txt").read_text().splitlines()) - set(found) == set()


def test_the_c_tool_s_flags(build):
    shown = subprocess.run([build / "bittrue-run", "--help"], capture_output=True, text=True).stdout
    assert set(TOOL_FLAGS.split()) - set(re.findall(r"--([a-z-]+)", shown)) == set()
