"""One training loop: it holds out some facts, validates on them, keeps the best state, and can stop and go on."""

import hashlib
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from random import Random
from statistics import fmean

import torch
from torch import Tensor, nn

from factflow.common.errors import FactflowError
from factflow.common.progress import Progress, silent
from factflow.data.cases import Case, plainly

KEEP_SECONDS = 60  # about the most that a crash can cost

Metrics = dict[str, float]


class Learner(nn.Module, ABC):
    """Its state is its trainable parameters and its own buffers."""

    clip: float | None = None  # of the gradient's norm

    @abstractmethod
    def begin(self, training: Sequence[Case], validation: Sequence[Case]) -> None:
        """Take in the facts. A state that was kept is loaded afterwards."""

    @abstractmethod
    def optimizer(self) -> torch.optim.Optimizer: ...

    @abstractmethod
    def loss(self, draws: Random) -> tuple[Tensor, Metrics]:
        """Of one step, with whatever else is worth a curve."""

    @abstractmethod
    def validate(self) -> Metrics:
        """With `merit`, by which the best state is chosen."""

    def pace(self, share: float) -> float:
        """The factor on the learning rates, at this share of the steps."""
        return 1

    def after_step(self) -> None:
        """Such as putting a parameter back within its bounds."""

    def after_validation(self, metrics: Metrics) -> None:
        """Such as tightening a constraint."""

    def trainable(self) -> dict[str, Tensor]:
        return {name: parameter for name, parameter in self.named_parameters() if parameter.requires_grad}

    def snapshot(self) -> dict[str, Tensor]:
        return {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in self._state().items()}

    def load(self, snapshot: Mapping[str, Tensor]) -> None:
        for name, tensor in self._state().items():
            tensor.data = snapshot[name].to(tensor.device, copy=True)  # a shape may depend on the training facts

    def _state(self) -> dict[str, Tensor]:
        return self.trainable() | dict(self.named_buffers(recurse=False))


@dataclass(frozen=True)
class Schedule:
    steps: int
    validations: int  # evenly spaced, besides the one before the first step
    validation_facts: int  # or a fifth of the facts, if that is fewer
    seed: int


@dataclass
class History:
    """Must fit in JSON."""

    training_facts: int
    validation_facts: int
    step: int = -1
    best_step: int = 0
    seconds: float = 0
    curves: list[Metrics] = field(default_factory=list)  # a row for each validation, with its `step`
    recent: list[Metrics] = field(default_factory=list)  # a row for each step since then


Unfinished = tuple[dict[str, Tensor], History]


def train(
    learner: Learner,
    facts: Sequence[Case],
    schedule: Schedule,
    progress: Progress = silent,
    keep: Callable[[Unfinished], None] = lambda _: None,
    kept: Unfinished | None = None,
) -> History:
    """Leaves the learner in its best state. Going on from anything that `keep` was given has the same result."""
    training, validation = held_out(facts, schedule.validation_facts)
    learner.begin(training, validation)
    optimizer = learner.optimizer()
    rates = [group["lr"] for group in optimizer.param_groups]
    history, best = History(len(training), len(validation)), learner.snapshot()
    if kept:
        history, best = kept[1], _unpack(kept[0], learner, optimizer)
    stops = {schedule.steps * number // schedule.validations for number in range(schedule.validations + 1)}
    last_kept = time.monotonic()

    for step in range(history.step + 1, schedule.steps + 1):
        started = time.monotonic()
        if step:
            for group, rate in zip(optimizer.param_groups, rates, strict=True):
                group["lr"] = rate * learner.pace((step - 0.5) / schedule.steps)
            history.recent.append(_step(learner, optimizer, step, Random(repr((schedule.seed, step)))))
        if step in stops:
            with torch.no_grad():
                metrics = learner.validate()
            if all(metrics["merit"] >= row["merit"] for row in history.curves):
                history.best_step, best = step, learner.snapshot()
            history.curves.append(
                {"step": step} | metrics | {f"training_{k}": v for k, v in means(history.recent).items()}
            )
            history.recent = []
            learner.after_validation(metrics)
        history.step, history.seconds = step, history.seconds + time.monotonic() - started
        if time.monotonic() - last_kept >= KEEP_SECONDS:
            keep((_pack(best, learner, optimizer), history))
            last_kept = time.monotonic()
        progress(step / max(schedule.steps, 1))
    learner.load(best)
    return history


def _step(learner: Learner, optimizer: torch.optim.Optimizer, step: int, draws: Random) -> Metrics:
    optimizer.zero_grad()
    loss, metrics = learner.loss(draws)
    if not loss.isfinite():
        raise FactflowError(f"the training loss is not finite at step {step}. Lower learning_rate.")
    loss.backward()
    if learner.clip:
        nn.utils.clip_grad_norm_(learner.trainable().values(), learner.clip)
    optimizer.step()
    learner.after_step()
    return {"loss": loss.item()} | metrics


def _pack(best: dict[str, Tensor], learner: Learner, optimizer: torch.optim.Optimizer) -> dict[str, Tensor]:
    parts = {"best": best, "now": learner.snapshot()} | optimizer.state_dict()["state"]
    return {f"{part}/{name}": value.contiguous() for part, own in parts.items() for name, value in own.items()}


def _unpack(tensors: dict[str, Tensor], learner: Learner, optimizer: torch.optim.Optimizer) -> dict[str, Tensor]:
    """Returns the best state."""
    parts: dict[str, dict[str, Tensor]] = {}
    for key, value in tensors.items():
        part, _, name = key.partition("/")
        parts.setdefault(part, {})[name] = value.clone()
    learner.load(parts.pop("now"))
    best = parts.pop("best")
    optimizer.load_state_dict(optimizer.state_dict() | {"state": {int(part): own for part, own in parts.items()}})
    return best


def held_out(facts: Sequence[Case], most: int) -> tuple[list[Case], list[Case]]:
    """Training and validation facts, with no subject in both."""

    def subject(fact: Case) -> bytes:
        return hashlib.sha256(plainly(fact.request.subject).encode()).digest()

    validation = sorted(facts, key=subject)[: min(most, len(facts) // 5)]
    subjects = set(map(subject, validation))
    training = [fact for fact in facts if subject(fact) not in subjects]
    if min(len(training), len(validation)) < 2:
        raise FactflowError(
            f"{len(facts)} training facts are too few to learn from. Give ten or more, on several subjects."
        )
    return training, validation


def means(rows: Sequence[Metrics]) -> Metrics:
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: fmean(row[name] for row in rows if name in row) for name in names}


def warm_then_falling(share: float, warm_up: float) -> float:
    """A `pace` that rises in a line to 1, and falls in a line to 0."""
    return min(share / warm_up, (1 - share) / (1 - warm_up))


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """For building a network, whose starting values torch draws from its global generator."""
    with torch.random.fork_rng(devices=[]), torch.device("cpu"):
        torch.default_generator.manual_seed(seed)
        yield


class Pool[T]:
    """Items to draw batches from. A batch is of like sizes, which halves the padding, and every item is as likely."""

    def __init__(self, items: Sequence[T], size: Callable[[T], int]) -> None:
        self.items = sorted(items, key=size)

    def draw(self, count: int, draws: Random) -> list[T]:
        total = len(self.items)
        first, window = draws.randrange(total), min(max(count, total // 8), total)
        return [self.items[(first + offset) % total] for offset in draws.sample(range(window), min(count, window))]

    def batches(self, count: int) -> list[list[T]]:
        return [self.items[first : first + count] for first in range(0, len(self.items), count)]
