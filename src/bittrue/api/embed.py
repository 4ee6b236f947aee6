"""`bittrue.embed`."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from bittrue.api.compile import compile
from bittrue.api.inspect import artifact_of
from bittrue.api.requests import EmbedRequest, takes
from bittrue.backends import firmware
from bittrue.core.errors import BittrueError
from bittrue.core.files import (
    StrPath,
    is_source_model,
    refuse_foreign,
    refuse_overwrite,
    replacing_in,
)
from bittrue.core.options import Running
from bittrue.core.results import Result
from bittrue.engines import Runner
from bittrue.evaluation.opening import samples_for
from bittrue.program import Artifact
from bittrue.verdict.stored import inherited


@dataclass(frozen=True, kw_only=True)
class Embedded(firmware.Footprint, Result):
    """The files that `embed` wrote, and the bytes that they take on `target`. None means not measured."""

    name: str
    target: str
    files: list[str]
    warnings: list[str]


@takes(EmbedRequest)
def embed(request: EmbedRequest) -> Embedded:
    """Write a model into the folder `output` as NAME.h, NAME.c and NAME_self_test.c.

    An ONNX or a .tflite file is compiled as it stands.
    The files suit any CPU. `target` is the one for which their sizes are measured, or "host" for none.
    Nothing is written if a size passes its budget. The self-test runs the first of `sample`, or noise.
    """
    source, output, sample, model = request.source, request.output, request.sample, request.model
    if (cpu := request.target.lower()) not in ("host", *firmware.CPUS):
        raise BittrueError(
            f"there is no target {request.target!r}. Choose from host, {', '.join(firmware.CPUS)}."
        )
    if request.preprocess is not None and sample is None:
        raise BittrueError("--preprocess is for the self-test's sample. Give --input too, or leave it out.")
    budget = firmware.Budget(request.max_flash, request.max_ram, request.max_stack)
    budget.limits()
    artifact = compile(cast(StrPath, source)) if is_source_model(source) else artifact_of(source)
    content, feeds = artifact.to_bytes(), None
    program = Artifact.from_bytes(content).select(model)  # a copy, since its arena is planned anew
    warnings = []
    for check in inherited(program.facts):
        raise BittrueError(f"{program.name}: {check.text}")
    with Runner(content, model=model) as runner:  # firmware trusts what this has checked
        if sample is not None:
            reading = Running(preprocess=request.preprocess, limit=1, dims=program.sizes)
            dataset = samples_for(sample, runner, reading)
            feeds, warnings = dataset[0].feeds, list(dataset.warnings)

    name = re.sub(r"\W", "_", program.name) if request.name is None else request.name
    built = firmware.build(program, name, feeds)
    footprint = firmware.measure(built, None if cpu == "host" else cpu)
    if excesses := budget.excesses(footprint):
        raise BittrueError(
            f"{program.name} does not fit a {cpu}: {' And '.join(excesses)} Use a smaller model or "
            "--shape, or a larger budget."
        )
    paths = {Path(output, file): text for file, text in built.files.items()}
    with replacing_in(output) as staged:
        for path, text in paths.items():
            refuse_overwrite(path, source, sample)
            refuse_foreign(path, _is_generated, "`embed`")
            (staged / path.name).write_text(text, "utf-8")
    if cpu != "host" and footprint.flash_bytes is None:
        warnings.append(firmware.UNMEASURED)
    if program.smaller:
        warnings.append(
            f"Only the plan for {program.sizes} is embedded. For another, compile with one --dim."
        )
    return Embedded(
        **vars(footprint), name=built.name, target=cpu, files=[*map(str, paths)], warnings=warnings
    )


def _is_generated(path: Path) -> bool:
    with path.open("rb") as file:
        return bool(re.match(rb"/\* (The model .*`bittrue embed`|The self-test of )", file.readline(4096)))
