"""Train an editor's own network."""

from safetensors.torch import save_file

from factflow.editors.settings import TrainedSettings
from factflow.editors.trained import TrainedEditor
from factflow.models.loading import load_model
from factflow.pipeline.steps.context import JobContext
from factflow.pipeline.steps.editing import editor_of, environment, supply_of, typed_settings
from factflow.pipeline.steps.resuming import learn
from factflow.storage.provenance import Recipe
from factflow.training.loop import Schedule


def run(job: JobContext, recipe: Recipe, facts: str) -> None:
    """The recipe's statistics are the network's parts."""
    model = load_model(job.model_folder, job.device, recipe.precision, *job.model.asking)
    settings = typed_settings(recipe.editor, recipe.settings)
    assert isinstance(settings, TrainedSettings)
    supply = supply_of(job.results, settings.parts(), recipe.statistics, model)
    editor = editor_of(recipe.editor, recipe.settings, model, recipe.seed, supply)
    assert isinstance(editor, TrainedEditor)
    network = editor.untrained()
    schedule = Schedule(settings.training_steps, settings.validations, settings.validation_facts, recipe.seed)
    history = learn(job, network, facts, schedule)
    with job.output() as file:
        save_file(network.snapshot(), file, job.metadata(environment(model), training=history))
