"""`run`: a model's outputs for some samples."""

from bittrue.api.requests import RunRequest, takes
from bittrue.core.files import refuse_overwrite
from bittrue.core.float_modes import default_float_modes
from bittrue.core.progress import track
from bittrue.evaluation.opening import open_data
from bittrue.evaluation.results import Run
from bittrue.inference import Pool, infer
from bittrue.inference.collect import Collector
from bittrue.tasks.classification.task import is_scores, rank


@takes(RunRequest)
@default_float_modes()
def run(request: RunRequest) -> Run:
    """Run the model on each sample, and save the results to `output` as .npz."""
    output, everything = request.output, request.all_tensors
    with Pool(
        request.source, request, request.workers, all_tensors=everything, raw=request.raw, trim=False
    ) as pool:
        dataset = open_data(request.data, pool.runner, request)
        inputs = [request.source, *dataset.paths]
        if output is not None:
            refuse_overwrite(output, *inputs)
        collector = Collector(dataset, pool.listed) if everything else Collector.of_outputs(pool, dataset)
        times = []
        for step in track(infer(pool, dataset), "Running", collector.steps):
            collector.add(step)
            times += [step.seconds * 1e3] * len(step.rows)
    tensors, batch = collector.tensors, dataset.feeder.batch
    scales = {t.name: (t.scale, t.zero_point or 0) for t in pool.listed if request.raw and t.scale}
    scores = [info.name for info in pool.runner.outputs if is_scores(info, batch) and info.name in tensors]
    top = [rank(row).top for row in tensors[scores[0]].reshape(len(dataset), -1)] if len(scores) == 1 else []
    names = [entry.name for entry in dataset.entries]
    saved = None if output is None else str(output)
    result = Run(
        tensors,
        scales,
        names,
        times,
        top,
        saved,
        dataset.warnings,
        inputs,
        collector.padding,
        dataset.lengths,
    )
    if output is not None:
        result.save(output)
    return result
