"""The jobs and the manifest of each run."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
from itertools import product
from typing import Any

from factflow.common.definitions import definition
from factflow.common.errors import FactflowError
from factflow.editors.catalogue import UNEDITED, class_of, module_of
from factflow.editors.settings import (
    Covariance,
    Need,
    NullSpace,
    OrdinaryText,
    SentenceEncoder,
    SmallModel,
    TrainedSettings,
    TrainedWeights,
    TrainingFacts,
)
from factflow.evaluation.catalogue import EVALUATIONS
from factflow.pipeline.config import EditorEntry, Experiment
from factflow.pipeline.editor_settings import fitted_settings
from factflow.pipeline.job import Inputs
from factflow.pipeline.planning.graph import JobGraph, Step
from factflow.pipeline.planning.statistics import StatisticsPlan
from factflow.pipeline.planning.training import TrainingPlan
from factflow.results.manifest import Manifest
from factflow.storage.provenance import Recipe
from factflow.storage.store import address, read_header

SEGMENT_FACTS = 500  # about the most that a crash can cost
STRETCH_FACTS = 100


def all_reads(experiment: Experiment) -> set[str]:
    return {name for evaluation in experiment.evaluations for name in definition(EVALUATIONS[evaluation], "READS")}


class RunPlan:
    """The runs of one experiment on one model and one data set."""

    def __init__(
        self,
        graph: JobGraph,
        experiment: Experiment,
        training_plan: TrainingPlan,
        inputs: Inputs,
        statistics: StatisticsPlan,
    ) -> None:
        model, facts = training_plan.model, training_plan.facts
        self.graph, self.experiment, self.model, self.facts = graph, experiment, model, facts
        self.training_plan, self.inputs, self.statistics = training_plan, inputs, statistics
        self.where = f"{model.checkpoint.name}, {facts.name}"
        self.fact_hashes = facts.summary.fact_hashes
        self.edits, self.points = experiment.span(len(self.fact_hashes), facts.name)

        self.evaluations = {name: EVALUATIONS[name] for name in sorted(experiment.evaluations)}
        self.reads = {name: definition(module, "READS") for name, module in self.evaluations.items()}
        self.baseline = self._unedited()

    def edited(self, entry: EditorEntry, label: str, given: dict[str, Any]) -> dict[int, Manifest]:
        """By seed."""
        editor, experiment, shape = entry.name, self.experiment, self.model.shape
        try:
            settings = fitted_settings(editor, given, self.model.config, shape)
            learns = not {TrainingFacts(), TrainedWeights()}.isdisjoint(settings.needs())
            if entry.train and not learns:
                raise ValueError("this editor learns from no training facts. Remove train")
        except ValueError as error:
            raise FactflowError(f"experiment '{self.experiment.name}', {label} on {self.where}: {error}.") from error
        training, left_out = self.training_plan.training_facts(entry.train) if learns else ("", 0)
        supplies, runs = [self._supply(need, training) for need in settings.needs()], {}
        plan = self._independent if experiment.protocol == "independent" else self._sequential
        held, trained = settings.held_bytes(shape), None
        for seed in experiment.seeds:
            recipe = Recipe(
                class_of(editor), asdict(settings), supplies, seed, experiment.round_size, self.training_plan.precision
            )
            title = f"{label}{f', seed {seed}' if len(experiment.seeds) > 1 else ''} on {self.where}"
            if isinstance(settings, TrainedSettings):
                parts = supplies[: len(settings.parts())]
                shared = replace(recipe, settings=asdict(settings.in_training()), statistics=parts, batch_size=1)
                trained = self.training_plan.trained(module_of(editor), shared, training, title, held)
                recipe = replace(recipe, statistics=[*parts, trained])
            runs[seed] = replace(plan(editor, recipe, title, held), trained=trained, left_out=left_out)
        return runs

    def _supply(self, need: Need, training: str) -> str:
        match need:
            case Covariance() | NullSpace():
                return self.statistics.statistic(need)
            case OrdinaryText():
                return self.statistics.text()
            case TrainingFacts() | TrainedWeights():  # which are trained from those, for each seed
                return training
            case SmallModel() if self.training_plan.sources.model(need.model).shape.kind != "decoder":
                raise FactflowError(
                    f"small_model {need.model} is no decoder. Name one with the base model's vocabulary."
                )
            case SentenceEncoder() | SmallModel():
                return self.training_plan.sources.copied(need.model)

    def _unedited(self) -> Manifest:
        # Nothing changes between the points, so they share their records.
        title = f"{UNEDITED} {self.where}"
        records, code = [], {}
        for name, reads in self.reads.items():
            step = Step(self.graph, "evaluate", self.model, self.evaluations[name])
            code[name] = step.code
            if "facts" not in reads:
                records.append(self._evaluate(step, name, title, 0, 0))
                continue
            spans = self._cover(self.points[-1], SEGMENT_FACTS, partial(self._records, step, name))
            records += [self._evaluate(step, name, title, *span) for span in spans]
        run = self._manifest(UNEDITED, None, code, {}, dict.fromkeys(self.points, records))
        return replace(
            run, trained=next(iter(self.model.checkpoint.artifacts()), None), left_out=self.training_plan.left_out
        )

    def _sequential(self, editor: str, recipe: Recipe, title: str, held: int) -> Manifest:
        chains = self._chains(Step(self.graph, "edit", self.model, module_of(editor), held_bytes=held), recipe, title)
        records: dict[int, list[str]] = {point: [] for point in self.points}
        for point, (name, module) in product(self.points, self.evaluations.items()):
            step = Step(self.graph, "evaluate", self.model, module, module_of(editor), held_bytes=held)
            records[point].append(
                self._evaluate(step, name, f"{title} after {point} edits", 0, point, recipe, chains[point])
            )
        return self._manifest(editor, recipe, [chains[self.edits][-1], records], chains, records)

    def _chains(self, step: Step, recipe: Recipe, title: str) -> dict[int, list[str]]:
        """For each evaluation point and the end, the segments that lead there."""
        size = recipe.batch_size
        # A segment is named by the facts up to its end, and not by where earlier ones were cut.
        ends = [*range(size, self.edits, size), self.edits]
        names = step.along(self.facts.summary.request_hashes, 0, ends, asdict(recipe))
        span = max(SEGMENT_FACTS // size, 1) * size
        cuts = {*self.points, *range(span, self.edits, span), self.edits // size * size}

        def start_of(end: int) -> int:
            if names[end] in self.graph.stored:
                return read_header(self.graph.results / names[end])["start"]
            if names[end] in self.graph.jobs:
                return self.graph.jobs[names[end]].arguments["start"]
            earlier = range((end - 1) // size * size, 0, -size)
            return next((start for start in earlier if start in cuts or self.graph.has(names[start])), 0)

        starts: dict[int, int] = {}
        for end in [*self.points, self.edits]:
            while end and end not in starts:
                starts[end] = start_of(end)
                end = starts[end]

        chains: dict[int, list[str]] = {0: []}
        for end, start in sorted(starts.items()):
            chains[end] = [*chains[start], names[end]]
            step.post(
                names[end],
                f"edit facts {start + 1}-{end} with {title}",
                [*self.graph.awaited([self.facts.artifact], recipe.statistics, *self.inputs.values()), *chains[start]],
                recipe=asdict(recipe),
                earlier=chains[start],
                facts=self.facts.artifact,
                start=start,
                end=end,
            )
        return {end: chains[end] for end in [*self.points, self.edits]}

    def _independent(self, editor: str, recipe: Recipe, title: str, held: int) -> Manifest:
        step = Step(
            self.graph, "edit_independently", self.model, module_of(editor), *self.evaluations.values(), held_bytes=held
        )

        def stretches(start: int, ends: Sequence[int]) -> dict[int, str]:
            return step.along(self.fact_hashes, start, ends, asdict(recipe), self.inputs)

        records = [
            step.post(
                stretches(start, [end])[end],
                f"edit and evaluate facts {start + 1}-{end} one by one with {title}",
                self.graph.awaited([self.facts.artifact], recipe.statistics, *self.inputs.values()),
                recipe=asdict(recipe),
                evaluations=list(self.evaluations.values()),
                inputs=self.inputs,
                facts=self.facts.artifact,
                start=start,
                end=end,
            )
            for start, end in self._cover(self.edits, STRETCH_FACTS, stretches)
        ]
        return self._manifest(editor, recipe, step.code, {}, dict.fromkeys(self.points, records))

    def _cover(
        self, count: int, size: int, names: Callable[[int, Sequence[int]], dict[int, str]]
    ) -> list[tuple[int, int]]:
        """Spans that cover the first `count` facts, for work that treats each fact alone. Stored ones are used."""
        spans, start = [], 0
        while start < count:
            cut = min((start // size + 1) * size, len(self.fact_hashes))
            found = (end for end, name in names(start, range(start + 1, cut + 1)).items() if self.graph.has(name))
            end = max(found, default=min(cut, count))
            spans.append((start, end))
            start = end
        return spans

    def _records(
        self, step: Step, evaluation: str, start: int, ends: Sequence[int], segment: str | None = None
    ) -> dict[int, str]:
        reads = self.reads[evaluation]
        inputs = [self.inputs[name] for name in reads if name != "facts"]
        return step.along(self.fact_hashes if "facts" in reads else [], start, ends, segment, inputs)

    def _evaluate(
        self,
        step: Step,
        evaluation: str,
        title: str,
        start: int,
        end: int,
        recipe: Recipe | None = None,
        chain: list[str] | None = None,
    ) -> str:
        inputs = [files for name, files in self.inputs.items() if name in self.reads[evaluation]]
        return step.post(
            self._records(step, evaluation, start, [end], chain[-1] if chain else None)[end],
            f"evaluate {title}",
            [*self.graph.awaited([self.facts.artifact], *inputs), *(chain or [])],
            joined_on="measurements",
            recipe=asdict(recipe) if recipe else None,
            segments=chain or [],
            inputs=self.inputs,
            facts=self.facts.artifact,
            measurements=[{"evaluation": self.evaluations[evaluation], "start": start, "end": end}],
        )

    def _manifest(
        self,
        editor: str,
        recipe: Recipe | None,
        code: Any,
        segments: dict[int, list[str]],
        records: dict[int, list[str]],
    ) -> Manifest:
        # The id leaves out how the work was cut into files, which depends on what was stored before.
        facts = [self.fact_hashes[: self.edits], self.facts.summary.measures]
        protocol = self.experiment.protocol if recipe else None
        baseline = self.baseline.run_id if recipe else None
        run_id = address(
            self.model.checkpoint.identity, facts, self.points, self.inputs, recipe and asdict(recipe), code, baseline
        )
        read = [*(recipe.statistics if recipe else []), *(file for files in self.inputs.values() for file in files)]
        read += self.graph.awaited([self.facts.artifact], self.model.checkpoint.artifacts())
        return Manifest(
            run_id=run_id,
            baseline_id=baseline or run_id,
            model=self.model.checkpoint,
            dataset=self.facts.source,
            measures=self.facts.summary.measures,
            method=editor,
            recipe=recipe,
            protocol=protocol,
            statistics=self.experiment.statistics.model_dump() if recipe else None,
            edits=self.edits,
            segments=segments,
            records=records,
            facts=self.facts.artifact,
            replaced={old: new for old, new in self.facts.summary.replaced.items() if new <= self.edits},
            inputs=sorted(self.graph.upstream(read)),
        )
