"""The config, validated with no download and no model."""

import math
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
    model_validator,
)

from factflow.common.errors import FactflowError
from factflow.data.benchmarks.catalogue import BENCHMARKS
from factflow.data.cases import THOUGHTS
from factflow.data.dataset import listed
from factflow.data.download import FILES
from factflow.data.files import read_text
from factflow.data.questions import TASKS
from factflow.data.recognition import TABLE
from factflow.editors.catalogue import UNEDITED, installed_editors
from factflow.editors.settings import TrainedSettings
from factflow.evaluation.catalogue import EVALUATIONS
from factflow.models.shape import Shape
from factflow.pipeline.editor_settings import editor_settings
from factflow.pipeline.validation import check_distinct, check_keys, check_name, problems

DEFAULT_FILE = Path("config.yaml")
DEFAULT_RESULTS = "results"
MOST_SYSTEM_CHARACTERS = 100_000
RESULTS_VARIABLE = "FACTFLOW_RESULTS"  # overrides the config; a second --config would drop the user's own
MAX_SWEEP = 1000

Name = Annotated[str, Field(min_length=1)]
Seed = Annotated[int, Field(ge=0, lt=2**63)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        given = cls.spelt_out(given)
        if isinstance(given, dict):
            check_keys(given, cls.model_fields)
        return given

    @classmethod
    def spelt_out(cls, given: Any) -> Any:
        """The full form of whatever shorthand the section allows."""
        return given


class Translator(Section):
    # The hub id or folder of an encoder-decoder.
    model: Name
    # An instruction to put before each text, for a model that needs one.
    prefix: str = ""

    @classmethod
    def spelt_out(cls, given: Any) -> Any:
        return {"model": given} if isinstance(given, str) else given


def _check_template(template: str) -> str:
    opening, *closings = template.split(THOUGHTS)
    if "{}" not in opening or len(closings) > 1:
        raise ValueError(f"put {{}} where the question goes, and at most one {THOUGHTS} after it")
    return template


class DatasetEntry(Section):
    # Its name in the results, by default that of its file. With no `path`, it must be `counterfact` (MEMIT's
    # `multi_counterfact.json`) or `zsre` (`zsre_mend_eval.json`), which are downloaded.
    name: Name
    # A file or URL, gzipped or not: your own table, a benchmark's JSON or CSV, or a task's JSON Lines.
    path: Name | None = None
    # How to read the file. By default its first record or its header decides.
    format: Annotated[str, AfterValidator(lambda name: check_name("format", name, [*BENCHMARKS, TABLE]))] | None = None
    # How many records to pass over at the start. They are counted before `relations` filters them.
    skip: NonNegativeInt = 0
    # For CounterFact, the ids of the relations to keep, such as `[P103, P364]`.
    relations: Annotated[list[str], Field(min_length=1)] | None = None
    # Keep only the first so many facts.
    first: PositiveInt | None = None
    # Keep one fact in so many, to sample a file that is sorted. `first` counts those that are kept.
    every: PositiveInt | None = None
    # For zsRE, `answers` writes the first true answer, as the MEMIT, AlphaEdit and DipEdit papers do. `alt` writes the
    # counterfactual, and leaves out records that have none. The default is `answers`, unless the file has none or has
    # added portability probes. For any file, `alternative` reads it as one of De Cao's tasks.
    target: Literal["answers", "alt", "alternative"] | None = None
    # Text to put after the edit prompt and its paraphrases, in editing and evaluation alike, such as `The answer is`.
    prompt_suffix: Annotated[str, Field(pattern=r"\S")] | None = None
    # Keep only the first so many of each fact's prompts for `text`, to make that quicker. CounterFact has ten.
    generation_prompts: PositiveInt | None = None
    # Keep only the first so many of each fact's neighbours. That makes `recall` quicker, and specificity's interval
    # wider.
    neighbors: PositiveInt | None = None
    # For CounterFact's consistency, a folder or URL with ROME's `attribute_snippets.json` (up to 2 billion characters),
    # `tfidf_vocab.json` and `idf.npy`, such as `https://memit.baulab.info/data/dsets`. They are read once, while
    # planning.
    references: Name | None = None
    # The text that `short_answers`, `long_answers` and `wild` put a question in, with `{}` in the question's place.
    question_template: Annotated[str, AfterValidator(_check_template)] | None = None
    # The most tokens of a reply in `short_answers` and `long_answers`, unless its answer has more. By default it is the
    # benchmark's own limit, or else 16 more than the answer has.
    reply_tokens: Annotated[int, Field(ge=1, le=100_000)] | None = None
    # The sentence encoder for the `similarity` of `long_answers`. UnKEBench and EditEverything have
    # `sentence-transformers/all-MiniLM-L6-v2` by default, and other data none.
    encoder: Name | None = None
    # For a task, the models that paraphrase a record by translating it there and back.
    back_translation: Annotated[list[Translator], Field(min_length=2, max_length=10)] | None = None

    @classmethod
    def spelt_out(cls, given: Any) -> Any:
        if isinstance(given, str):
            given = {"path": given} if "." in given else {"name": given}
        if isinstance(given, dict) and "path" in given:
            given = {"name": Path(str(given["path"])).name.partition(".")[0]} | given
        return given

    @model_validator(mode="after")
    def _findable(self) -> Self:
        if self.path is None:
            check_name("data set (with no path)", self.name, FILES)
        return self


class TrainingEntry(DatasetEntry):
    # Use only the first so many facts.
    edits: PositiveInt | None = None


class FineTuning(Section):
    # The data set to train on.
    train: TrainingEntry
    # The steps of AdamW.
    training_steps: Annotated[int, Field(ge=1, le=100_000_000)] = 1000
    # AdamW's rate.
    learning_rate: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 3e-5
    # How many records share one step.
    mini_batch: PositiveInt = 32
    # How often the model is tested. Its most accurate state is kept.
    validations: Annotated[int, Field(ge=1, le=10_000)] = 10
    # How many records are held out for those tests.
    validation_facts: Annotated[int, Field(ge=2)] = 500
    # Decides all that this training draws.
    seed: Seed = 0


class EditorEntry(Section):
    # The method, such as `memit`. Its settings stand beside this key.
    name: Annotated[str, AfterValidator(lambda name: check_name("editor", name, installed_editors()))]
    # Its name in the results, by default `name`. Two entries of one method need different labels.
    label: Name | None = None
    # Lists of values by setting, as in `{floor: [0.3, 0.7]}`. Each combination, of at most 1,000, is a run with a label
    # like `dipedit floor=0.3`.
    sweep: dict[str, Annotated[list[Any], Field(min_length=1)]] = {}
    # The data set that a trained editor learns from, or that IKE takes its demonstrations from.
    train: TrainingEntry | None = None
    settings: dict[str, Any]

    @classmethod
    def spelt_out(cls, given: Any) -> Any:
        if isinstance(given, str):
            given = {"name": given}
        if not isinstance(given, dict):
            return given
        own = {key: value for key, value in given.items() if key in ("name", "label", "sweep", "train")}
        return own | {"settings": {str(key): value for key, value in given.items() if key not in own}}

    @model_validator(mode="after")
    def _valid_settings(self) -> Self:
        if math.prod(map(len, self.sweep.values())) > MAX_SWEEP:
            raise ValueError(f"the sweep has more than {MAX_SWEEP:,} combinations. Sweep fewer values at once")
        if both := self.sweep.keys() & self.settings.keys():
            raise ValueError(f"'{min(both)}' is both set and swept. Remove one of the two")
        for _, settings in self.variants():
            if isinstance(editor_settings(self.name, settings), TrainedSettings) and not self.train:
                raise ValueError(f"{self.name} has to be trained. Name other facts for it to learn from, under train")
        return self

    def variants(self) -> list[tuple[str, dict[str, Any]]]:
        """A label and settings for each combination of the sweep."""
        label = self.label or self.name
        combinations = [dict(zip(self.sweep, values, strict=True)) for values in product(*self.sweep.values())]
        return [
            (" ".join([label, *(f"{key}={value}" for key, value in swept.items())]), self.settings | swept)
            for swept in combinations
        ]


class HeldOut(Section):
    # `wikipedia`, the path of a text file, or `self` for text that the model writes.
    corpus: Name
    # How much of it to measure perplexity on.
    tokens: Annotated[int, Field(ge=2, le=1_000_000_000)] = 8192


class TaskEntry(Section):
    # The task.
    name: Annotated[str, AfterValidator(lambda name: check_name("task", name, TASKS))]
    # A JSON Lines or Parquet file with its questions. By default they come from the Hugging Face hub.
    path: Name | None = None

    @classmethod
    def spelt_out(cls, given: Any) -> Any:
        return {"name": given} if isinstance(given, str) else given


class Abilities(Section):
    # Names, or entries with a `name` and a `path`. By default all six.
    tasks: Annotated[list[TaskEntry], Field(min_length=1)] = [TaskEntry(name=name) for name in TASKS]
    # How many questions of each task are asked, as a seeded sample.
    items: PositiveInt = 200

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        check_distinct("task", [task.name for task in self.tasks], "List it once")
        return self


class Statistics(Section):
    # `wikipedia`, the path of a text file, or `self` for text that the model writes.
    corpus: Name = "wikipedia"
    # How much of it to use. Give several times the width of the model's MLP.
    tokens: Annotated[int, Field(ge=1, le=1_000_000_000)] = 100_000
    # The text is read in pieces of so many tokens.
    window: Annotated[int, Field(ge=2, le=8192)] = 256

    @classmethod
    def least(cls, shape: Shape, corpus: str = "self") -> Self:
        """Little text, and so little waiting, but enough to tell the directions that ordinary text uses."""
        return cls(corpus=corpus, tokens=10 * shape.spanning_tokens, window=min(64, shape.context))


class Experiment(Section):
    # Running another definition under the same name replaces it in the leaderboard, once its runs have finished.
    name: Name
    # Hugging Face ids or local folders, with safetensors weights. No remote code is run. A results folder keeps to the
    # hub revision that it first saw. Delete its `sources.json` to look again.
    models: Annotated[list[Name], Field(min_length=1)]
    # The facts to edit. Each is a known name, a path, or an entry with the keys of a data set.
    datasets: Annotated[list[DatasetEntry], Field(min_length=1)]
    # Trains each model for a task before it is edited.
    fine_tune: FineTuning | None = None
    # Names, or entries with a `name` and settings. The unedited model is always measured too.
    editors: list[EditorEntry]
    # How many facts to edit, in the file's order. By default all.
    edits: PositiveInt | None = None
    # How many facts are written together, in one round.
    batch_size: PositiveInt = 100
    # The numbers of edits after which every fact so far is tested. Each is a multiple of `batch_size`, or the end. By
    # default only the end.
    evaluate_at: Annotated[list[PositiveInt], Field(min_length=1)] | None = None
    # With `sequential` the edits add up. With `independent` each fact is edited alone on the unedited model, tested and
    # undone, and `batch_size` has no effect.
    protocol: Literal["sequential", "independent"] = "sequential"
    # What to measure at each evaluation point.
    evaluations: list[Annotated[str, AfterValidator(lambda name: check_name("evaluation", name, EVALUATIONS))]] = [
        "recall",
        "perplexity",
    ]
    # The ordinary text that editors try to leave as it is.
    statistics: Statistics = Statistics()
    # The text for perplexity. By default it is the next 8,192 tokens of the statistics' corpus.
    held_out: HeldOut | None = None
    # The tasks of the evaluation `abilities`.
    abilities: Abilities = Abilities()
    # `chat` puts every prompt, in editing and evaluation alike, as a user's turn in the model's chat template, and the
    # answer opens the reply. Thinking is turned off, or left empty if the template always opens a thought. A template
    # that writes the date gets 1 January 2025.
    prompt_format: Literal["plain", "chat"] = "plain"
    # With `prompt_format: chat`, the system prompt for every prompt, of up to 100,000 characters. By default the
    # template's own.
    system_prompt: Annotated[str, Field(min_length=1, max_length=MOST_SYSTEM_CHARACTERS)] | None = None
    # Each seed is a run. It decides all that an editor draws: contexts, starting values, masks, shuffles and its
    # training.
    seeds: Annotated[list[Seed], Field(min_length=1)] = [0]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        labels = [label for editor in self.editors for label, _ in editor.variants()]
        check_distinct("editor", [UNEDITED, *labels], "Give each entry a label of its own")
        check_distinct("data set", [dataset.name for dataset in self.datasets], "Give each entry a name of its own")
        for kind, names in (("model", self.models), ("seed", self.seeds), ("evaluation", self.evaluations)):
            check_distinct(kind, names, "List it once")
        if self.system_prompt and self.prompt_format != "chat":
            raise ValueError("a system prompt needs the prompt format chat. Choose that, or leave it out")
        if self.edits is not None:
            self.points(self.edits)
        return self

    @property
    def round_size(self) -> int:
        return self.batch_size if self.protocol == "sequential" else 1

    def span(self, facts: int, dataset: str) -> tuple[int, list[int]]:
        """How many of a data set's facts to edit, and where to evaluate."""
        edits = self.edits or facts
        try:
            if edits > facts:
                raise ValueError(f"edits is {edits}, but there are {facts} facts. Lower or remove it")
            return edits, self.points(edits)
        except ValueError as error:
            raise FactflowError(f"experiment '{self.name}', data set '{dataset}': {error}.") from error

    def points(self, edits: int) -> list[int]:
        """Where to evaluate a run of so many edits. Raises ValueError."""
        points = sorted(set(self.evaluate_at or [edits]))
        for point in points:
            if point > edits:
                raise ValueError(f"evaluate_at has {point}, but only {edits} facts are edited. Remove that point")
            if point < edits and point % self.round_size:
                raise ValueError(
                    f"evaluate_at has {point}, which is inside a round. "
                    f"Use a multiple of batch_size ({self.batch_size}) or the end ({edits})"
                )
        return points


class ClusterGpu(Section):
    """The cards of a cluster's nodes, which cannot be seen from where a run is planned."""

    # The cards' name in Slurm, such as `a100`.
    type: Annotated[str, Field(pattern=r"^[a-zA-Z0-9_.]+$")] | None = None
    # The memory of each card.
    memory_gb: Annotated[float, Field(ge=1, le=1000)] | None = None


class Config(Section):
    # The folder for artifacts and the database. `--results` and `FACTFLOW_RESULTS` override it. It must be new, empty
    # or factflow's own, and its name cannot hold braces or control codes.
    results: Name = DEFAULT_RESULTS
    # `auto` is CUDA where there is a GPU. Apple's MPS is not supported, so a Mac uses its CPU.
    device: Literal["auto", "cpu", "cuda"] = "auto"
    # The cards of a cluster, such as `{type: a100, memory_gb: 40}`. Jobs are then planned for these, and not for this
    # machine's.
    cluster_gpu: ClusterGpu | None = None
    # `mixed` runs the matrix products of searching, of training and of Holdfast's keys in bfloat16 where the hardware
    # has it. It is `float32` elsewhere, and for a model whose gradients bfloat16 would spoil, such as Pythia-160M.
    # `runs.used_bfloat16` says which. Evaluation always uses the checkpoint's own type, with the output head in
    # float32.
    precision: Literal["mixed", "float32"] = "mixed"
    # Each runs every one of its models, data sets, editors and seeds with every other.
    experiments: Annotated[list[Experiment], Field(min_length=1)]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        check_distinct("experiment", [each.name for each in self.experiments], "Give each a name of its own")
        if "{" in self.results or "}" in self.results:
            raise ValueError("results has a brace, which Snakemake would read as a wildcard. Choose another folder")
        return self

    @property
    def folder(self) -> Path:
        return Path(self.results).expanduser()


def results_folder(given: Mapping[str, Any], named: str | Path | None = None) -> Path:
    """The one that is named, or the environment's, or the config's, whatever state the rest of that is in."""
    if named := named or os.environ.get(RESULTS_VARIABLE):
        return Path(named).expanduser()
    if "results" not in given and "experiments" not in given and DEFAULT_FILE.is_file():
        given = _own_config()
    return Path(str(given.get("results", DEFAULT_RESULTS))).expanduser()


def _own_config() -> dict[str, Any]:
    """Many programs have a config.yaml. Ours lists editors, or else holds only our keys. Another's counts as empty."""
    keys = set(re.findall(rb"(\w+)\W? *:", DEFAULT_FILE.read_bytes()))
    if b"results" not in keys:
        return {}
    if {b"experiments", b"editors"} <= keys:
        return read_yaml(DEFAULT_FILE)
    with suppress(FactflowError):
        content = read_yaml(DEFAULT_FILE)
        if content.keys() <= Config.model_fields.keys() - {"experiments"} and isinstance(content.get("results"), str):
            return content
    return {}


def read_config(given: Mapping[str, Any]) -> Config:
    """`given` is what the command line set. If that names no experiments, it amends `config.yaml`."""
    if "experiments" not in given:
        if not DEFAULT_FILE.exists():
            raise FactflowError(
                f"this folder has no {DEFAULT_FILE}. Write one, or name another file with --configfile."
            )
        given = read_yaml(DEFAULT_FILE) | dict(given)
    try:
        return Config.model_validate(given)
    except ValidationError as error:
        raise FactflowError(f"the config is not valid:{listed(problems(error))}") from error


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        content = yaml.safe_load(read_text(path))
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise FactflowError(f"{path} is not valid YAML. Mend it where this says:\n{error}") from error
    if not isinstance(content, dict):
        raise FactflowError(f"{path} holds no keys. It needs at least 'experiments'.")
    return content
