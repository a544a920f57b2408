"""Fine-tune a base model for a task, and save it as an ordinary model's folder."""

from factflow.learning.fine_tuning import TaskLearner
from factflow.learning.loop import Schedule, seeded
from factflow.models.device import choose_device
from factflow.models.loading import adopt, load_network, load_tokenizer
from factflow.steps.editing import environment
from factflow.steps.learning import learn
from factflow.steps.task import Task
from factflow.store import HEADER_FILE, HEADER_KEY


def run(
    task: Task, facts: str, labels: list[str], schedule: Schedule, learning_rate: float, mini_batch: int, precision: str
) -> None:
    """`labels` are those of a new head, for a model that has none."""
    with seeded(schedule.seed):
        network = load_network(task.model_folder, labels)
    tokenizer = load_tokenizer(task.model_folder)
    model = adopt(network, tokenizer, choose_device(task.device), precision)
    history = learn(task, TaskLearner(model, learning_rate, mini_batch), facts, schedule)
    [folder] = task.outputs
    model.network.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    (folder / HEADER_FILE).write_text(task.metadata(environment(model), training=history)[HEADER_KEY])
