"""Jobs that fine-tune a base model, make edits of a task's records, and train an editor."""

from dataclasses import asdict, replace

from factflow.common.errors import FactflowError
from factflow.models.shape import label_number
from factflow.pipeline.config import DatasetEntry, Experiment, FineTuning, TrainingEntry
from factflow.pipeline.planning.graph import JobGraph, Step
from factflow.pipeline.planning.sources import ModelFiles, PreparedFacts, Sources
from factflow.storage.provenance import Recipe
from factflow.storage.store import address

OTHERS = 50  # records that each of a task's edits is tested on, unless `neighbors` is set
MOST_LABELS = 1000
TRAINING_COPIES = 3  # of what is trained, beside it: a gradient and two moments


class TrainingPlan:
    """For one model on one data set. `model` and `facts` are those that the runs edit."""

    def __init__(
        self,
        graph: JobGraph,
        sources: Sources,
        experiment: Experiment,
        model: ModelFiles,
        entry: DatasetEntry,
        precision: str,
    ) -> None:
        self.graph, self.sources, self.precision = graph, sources, precision
        self.given = sources.facts(entry)
        self.is_task = self.given.summary.is_task
        self.tested = None if self.is_task else experiment.edits  # a task's other records test each edit too
        if self.is_task and model.shape.kind == "decoder":
            raise FactflowError(
                f"{self.given.source} is read as a task, whose edits are alternatives to the answers of a classifier "
                f"or an encoder-decoder, but {model.checkpoint.name} is a decoder. Choose another model or data set."
            )
        self.model, self.left_out = (
            self._fine_tuned(model, experiment.fine_tune) if experiment.fine_tune else (model, 0)
        )
        if self.model.shape.kind == "encoder":
            raise FactflowError(
                f"{model.checkpoint.name} has no head, and so gives no answers. Add fine_tune, to train one."
            )
        self.facts = self._as_edits(self.given, entry, entry.neighbors or OTHERS)
        if self.is_task and not self.given.summary.paraphrased and not entry.back_translation:
            notice = "no record has a paraphrase, so equivalence stays empty. back_translation can make some."
            sources.notices[f"{self.given.source}: {notice}"] = None

    def training_facts(self, entry: TrainingEntry | None) -> tuple[str, int]:
        """With how many were left out."""
        facts, left_out = self.sources.training(entry, self.given, self.tested)
        return self._as_edits(facts, entry, 0).artifact, left_out

    def trained(self, module: str, recipe: Recipe, facts: str, title: str, held: int) -> str:
        step = Step(self.graph, "train", self.model, module, held_bytes=TRAINING_COPIES * held)
        output = step.artifact(asdict(recipe), facts)
        return step.post(output, f"train {title}", self.graph.awaited([facts]), recipe=asdict(recipe), facts=facts)

    def _fine_tuned(self, base: ModelFiles, settings: FineTuning) -> tuple[ModelFiles, int]:
        name, shape = base.checkpoint.name, base.shape
        if shape.kind == "decoder":
            raise FactflowError(
                f"fine_tune is for classifiers and encoder-decoders, but {name} is a decoder. Remove it."
            )
        facts, left_out = self.sources.training(settings.train, self.given, self.tested)
        labels: list[str] = []
        if shape.kind == "encoder":
            targets = (fact.request.target for fact in self.sources.read(facts))
            labels = sorted({target.casefold(): target for target in targets}.values())
            if not 2 <= len(labels) <= MOST_LABELS:
                raise FactflowError(
                    f"{name} would become a classifier, of 2 to {MOST_LABELS:,} labels, but {facts.source} has "
                    f"{len(labels):,} different answers. Name other facts, or an encoder-decoder."
                )
            shape = replace(shape, kind="classifier", labels=tuple(labels))
        facts = self._labelled(facts, shape.labels)
        step = Step(self.graph, "fine_tune", base, held_bytes=(TRAINING_COPIES + 2) * base.weight_bytes)
        schedule = {"steps": settings.training_steps} | settings.model_dump(
            include={"validations", "validation_facts", "seed"}
        )
        records = self._paraphrased(facts, settings.train)
        arguments = settings.model_dump(include={"learning_rate", "mini_batch"})
        arguments |= {"facts": records, "labels": labels, "schedule": schedule, "precision": self.precision}
        output = step.post(
            step.artifact(arguments), f"fine-tune {name} on {facts.name}", self.graph.awaited([records]), **arguments
        )
        checkpoint = replace(
            base.checkpoint,
            name=f"{name}, fine-tuned",
            folder=output,
            hash=address(output),
            revision=None,
            is_artifact=True,
        )
        return replace(base, checkpoint=checkpoint, shape=shape, signatures={}), left_out

    def _as_edits(self, facts: PreparedFacts, entry: DatasetEntry | None, others: int) -> PreparedFacts:
        facts = self._labelled(facts, self.model.shape.labels)
        if not self.is_task:
            if facts.summary.is_task or (entry and entry.back_translation):
                raise FactflowError(
                    f"{facts.source} is read as a task or has a back_translation, but the facts under test are no "
                    "task. Give their entry target: alternative, or name other facts."
                )
            return facts
        records, step = self._paraphrased(facts, entry), Step(self.graph, "alternatives", self.model)
        title = f"answers of {self.model.checkpoint.name} to {facts.name}, and alternatives"
        output = step.post(
            step.artifact(records, others), title, self.graph.awaited([records]), records=records, others=others
        )
        hashes = [address(output, number) for number in range(len(facts.summary.fact_hashes))]
        return replace(
            facts, artifact=output, summary=replace(facts.summary, request_hashes=hashes, fact_hashes=hashes)
        )

    def _paraphrased(self, facts: PreparedFacts, entry: DatasetEntry | None) -> str:
        if not entry or not entry.back_translation:
            return facts.artifact
        legs = [(self.sources.model(leg.model), leg.prefix) for leg in entry.back_translation]
        step = Step(
            self.graph, "back_translation", max((model for model, _ in legs), key=lambda model: model.weight_bytes)
        )
        for model, _ in legs:
            step.signatures |= model.signatures
            if model.shape.kind != "encoder-decoder":
                raise FactflowError(
                    f"{model.checkpoint.name} is no encoder-decoder. Give back_translation one that translates."
                )
        output = step.artifact(facts.artifact, [(model.checkpoint.hash, prefix) for model, prefix in legs])
        folders = [(model.checkpoint.folder, prefix) for model, prefix in legs]
        return step.post(output, f"back-translate {facts.name}", [], records=facts.artifact, legs=folders)

    def _labelled(self, facts: PreparedFacts, labels: tuple[str, ...]) -> PreparedFacts:
        """Refuses an answer that is no label. Of a table's everyday prompts, only whether their label stays counts."""
        if not labels:
            return facts
        labelled = []
        for fact in self.sources.read(facts):
            probes = tuple(replace(each, old=labels[0]) if each.kind == "unrelated" else each for each in fact.probes)
            for answer in (answer for probe in probes for answers in probe.answers().values() for answer in answers):
                label_number(answer, labels, f"{facts.source}, {fact.request}")
            labelled.append(replace(fact, probes=probes))
        return self.sources.rewritten(facts, labelled)
