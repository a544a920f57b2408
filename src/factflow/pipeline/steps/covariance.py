"""One pass over a corpus, and one covariance file for each layer."""

from safetensors.torch import save_file

from factflow.models.loading import load_decoder
from factflow.pipeline.steps.context import JobContext
from factflow.pipeline.steps.corpus import read_windows
from factflow.statistics.covariance import MOMENTS


def run(job: JobContext, corpus: str, of: str, layers: list[int]) -> None:
    model = load_decoder(job.model_folder, job.device, "float32")
    job.progress(0)
    found = MOMENTS[of](model, layers, read_windows(job.input(corpus)), job.progress)
    for number, layer in enumerate(layers):
        with job.output(number) as file:
            save_file({"covariance": found[layer]}, file, job.metadata(layer=layer, of=of))
