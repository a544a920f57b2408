"""Fine-tune a base model for a task, and save it as an ordinary model's folder."""

from factflow.models.device import choose_device
from factflow.models.loading import adopt, load_network, load_tokenizer
from factflow.pipeline.steps.context import JobContext
from factflow.pipeline.steps.editing import environment
from factflow.pipeline.steps.resuming import learn
from factflow.storage.store import HEADER_FILE, HEADER_KEY
from factflow.training.fine_tuning import TaskLearner
from factflow.training.loop import Schedule, seeded


def run(
    job: JobContext,
    facts: str,
    labels: list[str],
    schedule: Schedule,
    learning_rate: float,
    mini_batch: int,
    precision: str,
) -> None:
    """`labels` are those of a new head, for a model that has none."""
    with seeded(schedule.seed):
        network = load_network(job.model_folder, labels)
    tokenizer = load_tokenizer(job.model_folder)
    model = adopt(network, tokenizer, choose_device(job.device), precision)
    history = learn(job, TaskLearner(model, learning_rate, mini_batch), facts, schedule)
    with job.output() as folder:
        model.network.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        (folder / HEADER_FILE).write_text(job.metadata(environment(model), training=history)[HEADER_KEY])
