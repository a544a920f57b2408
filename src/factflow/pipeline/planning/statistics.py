"""Jobs for text, covariance and null spaces."""

from pathlib import Path

from factflow.common.errors import FactflowError
from factflow.editors.settings import Covariance, NullSpace
from factflow.pipeline.config import Experiment, HeldOut
from factflow.pipeline.planning.graph import JobGraph, Step
from factflow.pipeline.planning.sources import ModelFiles, Sources, existing_file

NAMED_CORPORA = ("wikipedia", "self")


def corpus_file(corpus: str) -> Path | None:
    if corpus in NAMED_CORPORA:
        return None
    return existing_file(corpus, "corpus", "Use 'wikipedia', 'self' or the path of a local text file")


class StatisticsPlan:
    """For one model in one experiment. Each method posts the jobs behind an artifact and returns its name."""

    def __init__(self, graph: JobGraph, sources: Sources, experiment: Experiment, model: ModelFiles) -> None:
        self.graph, self.sources, self.model = graph, sources, model
        self.settings = experiment.statistics
        self.held_out_settings = experiment.held_out or HeldOut(corpus=self.settings.corpus)

    def text(self) -> str:
        return self._corpus("statistics", self.settings.corpus, 0, self.settings.tokens)

    def statistic(self, wanted: Covariance | NullSpace) -> str:
        corpus, name, of = self.text(), self.model.checkpoint.name, wanted.of
        step = Step(self.graph, "covariance", self.model, held_bytes=self.model.shape.square_bytes)
        covariance = step.artifact(corpus, wanted.layer, of)
        title = f"covariance of {of} in {name}"
        step.post(covariance, title, [corpus], joined_on="layers", corpus=corpus, of=of, layers=[wanted.layer])
        if not isinstance(wanted, NullSpace):
            return covariance
        step = Step(self.graph, "null_space", self.model)
        title = f"null space of {name}, layer {wanted.layer}"
        output = step.artifact(covariance, wanted.threshold)
        return step.post(output, title, [covariance], covariance=covariance, threshold=wanted.threshold)

    def held_out(self) -> str:
        """From the corpus of the statistics, it is the text that follows theirs."""
        corpus, tokens = self.held_out_settings.corpus, self.held_out_settings.tokens
        same = self._identity(corpus) == self._identity(self.settings.corpus)
        return self._corpus("held-out", corpus, self.settings.tokens if same else 0, tokens)

    def _identity(self, corpus: str) -> str:
        file = corpus_file(corpus)
        return self.sources.fingerprint(file)[0] if file else corpus

    def _corpus(self, purpose: str, corpus: str, skip: int, tokens: int) -> str:
        name, window, context = self.model.checkpoint.name, self.settings.window, self.model.shape.context
        if window > context:
            raise FactflowError(f"statistics.window is {window}, but {name} reads {context} tokens at most. Lower it.")
        step = Step(self.graph, "corpus", self.model)
        output = step.artifact(self._identity(corpus), skip, tokens, window)
        if file := corpus_file(corpus):
            step.signatures |= self.sources.fingerprint(file)[1]
            corpus = str(file.absolute())
        return step.post(
            output, f"{purpose} text for {name}", [], corpus=corpus, skip=skip, tokens=tokens, window=window
        )
