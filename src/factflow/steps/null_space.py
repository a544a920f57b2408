"""Split a layer's directions into those that ordinary text uses and the null space."""

from safetensors.torch import load_file, save_file

from factflow.models.device import choose_device
from factflow.models.null_space import split_directions
from factflow.steps.task import Task


def run(task: Task, covariance: str, threshold: float | None) -> None:
    matrix = load_file(task.input(covariance))["covariance"].to(choose_device(task.device))
    task.progress(0)
    split = split_directions(matrix, threshold)
    save_file(split, task.outputs[0], task.metadata(null_dimensions=len(matrix) - len(split["used"])))
