"""Find the model's answers to a task's records, and make an edit of each."""

from factflow.data.dataset import Dataset
from factflow.data.prepared import read_facts, write_prepared
from factflow.data.tasks import MEASURES
from factflow.learning.alternatives import as_edits
from factflow.models.loading import load_model
from factflow.models.task_models import TaskModel
from factflow.steps.task import Task


def run(task: Task, records: str, others: int) -> None:
    model = load_model(task.model_folder, task.device)
    assert isinstance(model, TaskModel), "planning refuses a decoder"
    task.progress(0)
    facts = as_edits(model, list(read_facts(task.input(records)).values()), others, task.progress)
    write_prepared(Dataset(facts, *MEASURES), task.outputs[0])
