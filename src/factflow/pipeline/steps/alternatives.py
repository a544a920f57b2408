"""Find the model's answers to a task's records, and make an edit of each."""

from factflow.data.dataset import Dataset
from factflow.data.prepared import read_facts, write_prepared
from factflow.data.tasks import MEASURES
from factflow.models.loading import load_model
from factflow.models.task_models import TaskModel
from factflow.pipeline.steps.context import JobContext
from factflow.training.alternatives import as_edits


def run(job: JobContext, records: str, others: int) -> None:
    model = load_model(job.model_folder, job.device)
    assert isinstance(model, TaskModel), "planning refuses a decoder"
    job.progress(0)
    facts = as_edits(model, list(read_facts(job.input(records)).values()), others, job.progress)
    with job.output() as file:
        write_prepared(Dataset(facts, *MEASURES), file)
