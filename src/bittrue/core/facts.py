"""What is known about a model besides its recipe: settled once, and stored with the model.

Each section is a table of plain values, written by one module. An ONNX file holds them in its metadata, and
an artifact in the table `[model]` that ends its recipe's text.
"""

import re
import tomllib
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

from bittrue.core.errors import BittrueError

Facts = Mapping[str, Mapping[str, Any]]

RECIPE_KEY, FACTS_KEY = "bittrue.recipe", "bittrue.facts"  # in an ONNX file's metadata, as TOML

_START = re.compile(r"^\[model[.\]]", re.M)


def stored_facts(metadata: Mapping[str, str]) -> Facts:
    return split(metadata.get(FACTS_KEY))[1]


def store_facts(metadata: MutableMapping[str, str], **sections: Mapping[str, Any]) -> None:
    """Replace these sections. An empty one is removed."""
    metadata[FACTS_KEY] = join("", {**stored_facts(metadata), **sections})
    if not metadata[FACTS_KEY]:
        del metadata[FACTS_KEY]


def failures_of(facts: Facts) -> list[str]:
    """Why the build failed its checks. A file that is made from it inherits these."""
    return list(map(str, facts.get("verdict", {}).get("failures", ())))


def earlier_failure(facts: Facts) -> list[str]:
    """At most one sentence, for a command that did not make the build."""
    return [
        f"this build failed its check when it was made from the float model: {failure}"
        for failure in failures_of(facts)[:1]
    ]


def record_failures(metadata: MutableMapping[str, str], failures: Sequence[str]) -> None:
    if failures := list(dict.fromkeys([*failures_of(stored_facts(metadata)), *failures])):
        store_facts(metadata, verdict={"failures": failures})


def join(recipe: str, facts: Facts) -> str:
    """The text that an artifact stores."""
    import tomli_w  # the runner-only install never writes

    sections = {name: facts[name] for name in sorted(facts) if facts[name]}
    return recipe + tomli_w.dumps({"model": sections}) if sections else recipe


def split(text: str | None) -> tuple[str, Facts]:
    """The reverse of `join`."""
    if not text or not (start := _START.search(text)):
        return text or "", {}
    try:
        return text[: start.start()], tomllib.loads(text[start.start() :])["model"]
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise BittrueError(f"the model's stored facts are damaged ({error}). Build it again.") from error
