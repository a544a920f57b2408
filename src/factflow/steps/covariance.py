"""One pass over a corpus, and one covariance file for each layer."""

from safetensors.torch import save_file

from factflow.models.loading import load_decoder
from factflow.models.statistics import MOMENTS
from factflow.steps.corpus import read_windows
from factflow.steps.task import Task


def run(task: Task, corpus: str, of: str, layers: list[int]) -> None:
    model = load_decoder(task.model_folder, task.device, "float32")
    task.progress(0)
    found = MOMENTS[of](model, layers, read_windows(task.input(corpus)), task.progress)
    for layer, output in zip(layers, task.outputs, strict=True):
        save_file({"covariance": found[layer]}, output, task.metadata(layer=layer, of=of))
