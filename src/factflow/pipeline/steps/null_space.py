"""Split a layer's directions into those that ordinary text uses and the null space."""

from safetensors.torch import load_file, save_file

from factflow.models.device import choose_device
from factflow.pipeline.steps.context import JobContext
from factflow.statistics.null_space import split_directions


def run(job: JobContext, covariance: str, threshold: float | None) -> None:
    matrix = load_file(job.input(covariance))["covariance"].to(choose_device(job.device))
    job.progress(0)
    split = split_directions(matrix, threshold)
    with job.output() as file:
        save_file(split, file, job.metadata(null_dimensions=len(matrix) - len(split["used"])))
