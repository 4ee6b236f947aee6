"""The real models with state, built by default on first use and kept in build/streaming.

Half of the recordings calibrate, clean and noisy, and the others are for measuring.
"""

import os
from pathlib import Path

import bittrue
from bittrue import Recipe, Runner
from bittrue.data import open_dataset

ROOT = Path(__file__).resolve().parent.parent
SHARED = Path(os.environ.get("BITTRUE_SHARED", ROOT.parent / "shared"))
CACHE = ROOT / "build" / "streaming"
_SILERO = Recipe(rate=16000, window=576, hop=512)
# For each: its recipe, and how it is imported.
MODELS = {
    "silero_vad": (
        _SILERO,
        {"state": {"stateN": "state"}, "constants": {"sr": 16000}, "shapes": {"input": (1, 576)}},
    ),
    "silero_vad_lstm": (_SILERO, {"state": {"hn": "h", "cn": "c"}}),
    "gtcrn": (
        Recipe(rate=16000, window=512, hop=256, taper="sqrt-hann", spectrum=True),
        {"state": {f"{kind}_cache_out": f"{kind}_cache" for kind in ("conv", "tra", "inter")}},
    ),
}


def model_path(name: str) -> Path:
    return SHARED / "models" / "streaming" / f"{name}.onnx"


def listed(*, calibration: bool) -> Path:
    """A list of the recordings of one half."""
    paths = sorted((SHARED / "data" / "speech").resolve().glob("*.wav"))
    CACHE.mkdir(parents=True, exist_ok=True)
    path = CACHE / ("calibration.txt" if calibration else "evaluation.txt")
    path.write_text("".join(f"{each}\n" for i, each in enumerate(paths) if (i // 2 % 2 == 0) == calibration))
    return path


def ours(name: str) -> Path:
    if not (path := CACHE / f"{name}.btm").exists():
        recipe, options = MODELS[name]
        bittrue.compile(model_path(name), listed(calibration=True), preprocess=recipe, **options).save(path)
    return path


def recordings(name: str) -> list[list[dict]]:
    """The feeds of each frame of each recording that calibration did not see."""
    dataset = open_dataset(listed(calibration=False), Runner(ours(name)).inputs, recipe=MODELS[name][0])
    return [[feeds for _, feeds in dataset.decoded(stream.rows)] for stream in dataset.streams]
