"""Train an editor's own network."""

from safetensors.torch import save_file

from factflow.editors.settings import TrainedSettings
from factflow.editors.trained import TrainedEditor
from factflow.job import Recipe
from factflow.learning.loop import Schedule
from factflow.models.loading import load_model
from factflow.steps.editing import editor_of, environment, supply_of, typed_settings
from factflow.steps.learning import learn
from factflow.steps.task import Task


def run(task: Task, recipe: Recipe, facts: str) -> None:
    """The recipe's statistics are the network's parts."""
    model = load_model(task.model_folder, task.device, recipe.precision, task.model.prompt_format)
    settings = typed_settings(recipe.editor, recipe.settings)
    assert isinstance(settings, TrainedSettings)
    supply = supply_of(task.results, settings.parts(), recipe.statistics, model)
    editor = editor_of(recipe.editor, recipe.settings, model, recipe.seed, supply)
    assert isinstance(editor, TrainedEditor)
    network = editor.untrained()
    schedule = Schedule(settings.training_steps, settings.validations, settings.validation_facts, recipe.seed)
    history = learn(task, network, facts, schedule)
    save_file(network.snapshot(), task.outputs[0], task.metadata(environment(model), training=history))
