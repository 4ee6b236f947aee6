"""A model hub's folder: its model, its tokenizer, and what its config files state about a text model."""

import base64
import json
import os
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bittrue.core.errors import BittrueError, few
from bittrue.core.files import read_bytes
from bittrue.core.stated import Statement

PACKED = "data:application/gzip;base64,"  # starts a tokenizer that a recipe holds
GZIP = 31  # zlib's code for that wrapper

_MAX_BYTES = 1 << 26
_POOLINGS = {"cls": "cls", "mean": "mean", "max": "max", "lasttoken": "last"}
_SENTENCE_FILES = ("sentence_bert_config.json", "config_sentence_transformers.json")
# Their first position is the pad id + 1.
_AFTER_PAD = re.compile(
    r".*roberta.*|camembert|mpnet|longformer|data2vec-text|ibert|luke|xmod|esm|markuplm|layoutlmv3|lilt"
)
_DECODERS = re.compile(r".*gpt.*|.*llama.*|mi[sx]tral|qwen.*|gemma.*|phi.*|opt|bloom|falcon|olmo.*")


def folders_of(folder: Path) -> list[Path]:
    """Where the config files of a model or a tokenizer in `folder` may be, the nearest first."""
    return [folder, folder.parent] if folder.name.lower() == "onnx" else [folder]


def model_in(source: Any) -> Any:
    """The ONNX file of a folder, or of each in a list. Any other source stays as it is."""
    if isinstance(source, list):
        return list(map(model_in, source))
    if not (isinstance(source, str | os.PathLike) and os.path.isdir(source)):  # noqa: PTH112 - never raises
        return source
    found = [path for inner in ("", "onnx") for path in sorted(Path(source, inner).glob("*.onnx"))]
    found = [path for path in found if path.name == "model.onnx"][:1] or found
    if len(found) > 1:
        raise BittrueError(f"{source} has several models: {few(map(str, found))}. Name one.")
    return str(found[0]) if found else source


def packed(text: str) -> str:
    """A tokenizer.json, as a recipe holds it."""
    return PACKED + base64.b64encode(zlib.compress(text.encode(), wbits=GZIP)).decode()


def stated_tokenizer(folder: Path) -> Statement | None:
    if (path := find(folder, "tokenizer.json")) is None:
        return None
    try:
        return Statement(path.name, {"tokenizer": packed(_content_of(path).decode("utf-8-sig"))})
    except (BittrueError, ValueError) as error:
        return Statement(path.name, fault=fault_of(error, path.name))


def fault_of(error: Exception, name: str) -> str:
    """For a statement from the file `name`. A build stores it, and so it must not have the file's folder."""
    return str(error).rpartition(name)[2].strip(":. ")


def read_config(folder: Path, name: str, kind: type = dict) -> Any:
    """The content of such a file, which is empty if there is none."""
    if (path := find(folder, name)) is None:
        return kind()
    try:
        if not isinstance(content := json.loads(_content_of(path)), kind):
            raise ValueError(f"it holds no JSON {'object' if kind is dict else 'list'}")
    except (ValueError, RecursionError) as error:
        raise BittrueError(f"{path} cannot be read: {error}. Restore the file, or remove it.") from error
    return content


def stated_about_text(folder: Path) -> dict[str, Any]:
    """What no file states is left out."""
    config, tokenizer = read_config(folder, "config.json"), read_config(folder, "tokenizer_config.json")
    tokens = [
        _content(x.get("pad_token")) for x in (tokenizer, read_config(folder, "special_tokens_map.json"))
    ]
    pad, family = _count(config.get("pad_token_id")), str(config.get("model_type") or "").lower()
    classes = str(config.get("architectures"))
    stated = {
        "pad_token": next(filter(None, tokens), None),
        "pad_token_id": pad,
        "padding_side": _side(tokenizer.get("padding_side")),
        "truncation_side": _side(tokenizer.get("truncation_side")),
        "vocab_size": _count(config.get("vocab_size")),
        "first_position": _first_position(family, pad),
        "decoder": bool(_DECODERS.fullmatch(family) or "CausalLM" in classes or config.get("is_decoder"))
        or None,
        "classifier": "Classification" in classes or None,
        **dict(_sentence_modules(folder)),
    }
    return {key: value for key, value in stated.items() if value is not None}


def find(folder: Path, name: str) -> Path | None:
    return next((each / name for each in folders_of(folder) if (each / name).is_file()), None)


def _content_of(path: Path) -> bytes:
    if path.stat().st_size > _MAX_BYTES:
        raise ValueError(f"it is over the limit of {_MAX_BYTES >> 20} MiB")
    return read_bytes(path)


def _content(token: Any) -> str | None:
    token = token.get("content") if isinstance(token, dict) else token
    return token if isinstance(token, str) and token.isprintable() else None


def _count(value: Any) -> int | None:
    return value if type(value) is int and 0 <= value < 1 << 31 else None


def _side(value: Any) -> str | None:
    return side if (side := str(value).lower()) in ("left", "right") else None


def _first_position(family: str, pad: int | None) -> int | None:
    if not _AFTER_PAD.fullmatch(family):
        return 0 if family else None
    return 2 if pad is None or family == "mpnet" else pad + 1  # 1 is their default, and MPNet's only one


def _sentence_modules(folder: Path) -> Iterator[tuple[str, Any]]:
    """Those of sentence-transformers. `lacking` says why its embeddings cannot be given."""
    modules = [module for module in read_config(folder, "modules.json", list) if isinstance(module, dict)]
    paths = {str(module.get("type")).rpartition(".")[2]: str(module.get("path")) for module in modules}
    name = f"{Path(paths.get('Pooling', '1_Pooling')).name}/config.json"
    pooling = read_config(folder, name)
    modes = pooling.get("pooling_mode") or [
        re.sub(r"^pooling_mode_|_tokens?$", "", key)
        for key, on in pooling.items()
        if key.startswith("pooling_mode_") and on
    ]
    mode = " and ".join(map(str, modes)) if isinstance(modes, list) else str(modes)
    yield "pooling", _POOLINGS.get(mode)
    yield "normalize", "Normalize" in paths if paths else None
    yield "pools_prefix", False if pooling.get("include_prompt") is False else None
    if others := [kind for kind in paths if kind not in ("Transformer", "Pooling", "Normalize")]:
        yield "lacking", f"modules.json has a {others[0]} module, which bittrue does not apply"
    elif pooling and mode not in _POOLINGS:
        yield "lacking", f"{name} asks for a pooling that bittrue lacks ({mode or 'none is named'})"
    elif not pooling and (paths or any(find(folder, file) for file in _SENTENCE_FILES)):
        yield "lacking", f"the model's folder is one of sentence-transformers, but lacks {name}"

    encoder, model = (read_config(folder, file) for file in _SENTENCE_FILES)
    yield "lowercase", encoder.get("do_lower_case") is True or None
    if isinstance(prompts := model.get("prompts"), dict):
        prompt = prompts.get(str(model.get("default_prompt_name")))
        yield "prefix", prompt if prompt and isinstance(prompt, str) else None
