"""The target search: for each fact, the δ that makes the model give the new answer when added at the subject.

δ enters after one block, at the subject's last token. Earlier blocks and earlier tokens do not depend on it, so they
run once. Each step then runs only the *live* tokens, from the subject's last onwards, through the later blocks, and the
head only where a loss is read. Facts do not affect each other, so they share batches and leave them as they finish.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from factflow.editors.contexts import Rows
from factflow.editors.settings import LocateSettings
from factflow.errors import FactflowError
from factflow.models.model import LanguageModel
from factflow.models.packing import ROOT, Pack, Tree
from factflow.models.past import Past
from factflow.models.reading import attention_states
from factflow.progress import Progress, part, silent

CPU_LIVE_TOKENS = 512  # per batch: more adds padding, and fewer leaves the products too small to be quick
FROZEN_PER_LIVE = 4  # a frozen token keeps only its attention keys and values

Steer = Callable[[Tensor], Tensor]  # gradients (facts, d) -> the gradients that Adam gets


@dataclass(frozen=True)
class Target:
    start: Tensor  # h0: the block's output at the subject in the bare context, (d,)
    delta: Tensor  # (d,)
    loss: float
    steps: int


def search(
    model: LanguageModel,
    facts: Sequence[Rows],
    settings: LocateSettings,
    steer: Steer | None = None,
    progress: Progress = silent,
    scales: Sequence[float] | None = None,
) -> list[Target]:
    """The clamp and the decay measure each δ against its fact's scale: ‖h0‖ at the block's output, if none is given."""
    trees = [_FactTree(rows, scales[number] if scales else None) for number, rows in enumerate(facts)]
    found: dict[_FactTree, Target] = {}
    total = sum(map(_FactTree.cost, trees))

    def work(batch: Sequence[_FactTree]) -> list[Target]:
        done = sum(map(_FactTree.cost, found))
        report = part(progress, done / total, (done + sum(map(_FactTree.cost, batch))) / total)
        return _optimise(model, batch, settings, steer, report)

    by_size, per_token = sorted(trees, key=_FactTree.cost), model.shape.search_bytes
    with model.short_sequences():
        for batch, targets in model.budget.map(work, by_size, _FactTree.cost, per_token, CPU_LIVE_TOKENS):
            found.update(zip(batch, targets, strict=True))
    return [found[tree] for tree in trees]


class _FactTree:
    """A fact's rows as one tree, frozen tokens first. Places count from the first live token."""

    def __init__(self, rows: Rows, scale: float | None) -> None:
        self.request, self.scale = rows.request, scale
        self.tree = Tree()
        subjects = [*rows.subjects, rows.subject_alone]  # the last row serves the KL term
        inputs = [*(example.inputs for example in rows.examples), rows.subject_alone]
        self.stems = [subject[:-1] for subject in subjects]
        self.stem_nodes = [self.tree.add(stem) for stem in self.stems]
        self.frozen = self.tree.seal()
        live = [
            [node - self.frozen for node in self.tree.add(tokens[len(nodes) :], nodes[-1] if nodes else ROOT)]
            for tokens, nodes in zip(inputs, self.stem_nodes, strict=True)
        ]
        self.subject_places = [places[0] for places in live]
        self.answer_places: list[int] = []
        self.answer_tokens: list[int] = []
        self.answer_weights: list[float] = []  # a mean over each row's tokens, then over rows
        for example, places in zip(rows.examples, live[:-1], strict=True):
            length = len(example.answer)
            self.answer_places += places[-length:]
            self.answer_tokens += example.answer
            self.answer_weights += [1 / (length * len(rows.examples))] * length

    def cost(self) -> int:
        return max(len(self.tree) - self.frozen, self.frozen // FROZEN_PER_LIVE)


@dataclass(frozen=True)
class _Batch:
    """All that does not depend on δ. Every field has one row per fact."""

    live: Pack
    past: Past
    hidden: Tensor  # (facts, live, d): the output of the block after which δ enters
    is_subject: Tensor  # (facts, live, 1)
    start: Tensor  # (facts, d)
    kl_place: Tensor  # (facts,)
    answer_places: Tensor  # (facts, answers)
    answer_tokens: Tensor
    answer_weights: Tensor  # 0 for padding

    @classmethod
    @torch.no_grad()
    def of(cls, model: LanguageModel, facts: Sequence[_FactTree], layer: int) -> "_Batch":
        def padded(lists: list[list[int]] | list[list[float]]) -> Tensor:
            return pad_sequence([torch.tensor(values, device="cpu") for values in lists], batch_first=True).to(
                model.device
            )

        # Padding on the left puts every fact's first live token in the same column.
        split = max(1, *(fact.frozen for fact in facts))
        pack = Pack.of([fact.tree for fact in facts], model.device, [split - fact.frozen for fact in facts])
        live = pack.columns(split)
        with model.fast():
            past = _frozen_states(model, facts, split)
            hidden = model.block_output(layer, live, past).float()
        subjects = padded([fact.subject_places for fact in facts])
        return cls(
            live=live,
            past=Past({later: kept for later, kept in past.kept.items() if later > layer}),
            hidden=hidden,
            is_subject=torch.zeros_like(hidden[..., 0]).scatter_(1, subjects, 1.0)[..., None],
            start=hidden[torch.arange(len(facts), device=model.device), subjects[:, 0]],
            kl_place=subjects[:, -1],
            answer_places=padded([fact.answer_places for fact in facts]),
            answer_tokens=padded([fact.answer_tokens for fact in facts]),
            answer_weights=padded([fact.answer_weights for fact in facts]),
        )

    def rows(self, keep: Tensor) -> "_Batch":
        tensors = (getattr(self, field.name)[keep] for field in fields(self)[2:])
        return _Batch(self.live.rows(keep), self.past.rows(keep.cpu()), *tensors)

    def predict(self, model: LanguageModel, layer: int, delta: Tensor) -> tuple[Tensor, Tensor]:
        """With δ added: the answer's mean negative log-likelihood (facts,) and the KL row's log-probabilities."""
        facts, length = self.live.tokens.shape
        fact, answer = self.answer_weights.nonzero(as_tuple=True)
        firsts = torch.arange(facts, device=model.device) * length
        read, slots = torch.cat([firsts[fact] + self.answer_places[fact, answer], firsts + self.kl_place]).unique(
            return_inverse=True
        )
        with model.fast():
            final = model.run_after(layer, self.hidden + self.is_subject * delta[:, None], self.live, read, self.past)
        answers, kl_rows = model.fast_logits(final[slots]).log_softmax(-1).split([len(fact), facts])
        logprobs = answers.gather(1, self.answer_tokens[fact, answer, None])[:, 0]
        weighted = torch.zeros_like(self.answer_weights).index_put((fact, answer), logprobs) * self.answer_weights
        return -weighted.sum(1), kl_rows


def _frozen_states(model: LanguageModel, facts: Sequence[_FactTree], length: int) -> Past:
    """The attention cache of each fact's frozen tokens, padded on the left. Facts share their contexts' pass."""
    rows, wanted = [[0]], []  # the first row stands in for padding
    for fact in facts:
        pairs = [(0, 0)] * length
        for stem, nodes in zip(fact.stems, fact.stem_nodes, strict=True):
            for token, node in enumerate(nodes):
                pairs[length - fact.frozen + node] = len(rows), token
            rows += [stem] if stem else []
        wanted.append(pairs)
    return attention_states(model, rows, wanted)


def _optimise(
    model: LanguageModel, facts: Sequence[_FactTree], settings: LocateSettings, steer: Steer | None, progress: Progress
) -> list[Target]:
    assert settings.learning_rate, "the editor derives a missing learning rate before it searches"
    layer = settings.edited_layers[-1]
    batch = _Batch.of(model, facts, layer)
    starts = batch.start
    start_norms = starts.new_tensor(
        [fact.scale or norm for fact, norm in zip(facts, starts.norm(dim=1).tolist(), strict=True)]
    )
    deltas = torch.zeros_like(starts, requires_grad=True)
    adam = torch.optim.Adam([deltas], lr=settings.learning_rate)  # elementwise, so each fact has its own moments
    active = torch.arange(len(facts), device=model.device)
    found: dict[int, Target] = {}

    for step in range(1, settings.steps + 1):
        delta = deltas[active]
        nll, edited = batch.predict(model, layer, delta)
        if step == 1:
            unedited = edited.detach()
        kl = (edited.exp() * (edited - unedited)).sum(1)
        losses = nll + settings.kl_factor * kl + settings.weight_decay * delta.norm(dim=1) / start_norms[active] ** 2

        if not losses.isfinite().all():
            request = facts[int(active[~losses.isfinite()][0])].request
            raise FactflowError(f"the loss is not finite for {request}. Lower learning_rate or clamp, or leave it out.")
        done = (losses < settings.stop_loss) | (step == settings.steps)
        for fact, loss in zip(active[done].tolist(), losses[done].tolist(), strict=True):
            found[fact] = Target(starts[fact], deltas[fact].detach().clone(), loss, step)
        if done.all():
            break

        (gradient,) = torch.autograd.grad(losses.sum(), deltas)
        deltas.grad = steer(gradient) if steer else gradient
        adam.step()
        with torch.no_grad():
            deltas *= (settings.clamp * start_norms / deltas.norm(dim=1)).clamp(max=1)[:, None]
        if done.any():
            active, batch, unedited = active[~done], batch.rows(~done), unedited[~done]
        progress(step / settings.steps)
    return [found[fact] for fact in range(len(facts))]
