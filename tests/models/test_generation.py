"""Batched generation, against the model's ordinary pass."""

import pytest
import torch
from torch.testing import assert_close

from benchmarks import plain
from factflow.models.decoding import drawing, greedy
from factflow.models.runners import base
from factflow.models.tokens import Example

PROMPTS = [[5], [6, 7, 8], list(range(10, 40)), [6, 7, 8], [9, 9]]


def assert_greedy(model, prompt, reply):
    assert plain.answer_logprobs(model, Example(prompt, reply)).argmax(-1).tolist() == reply


def test_rows_of_any_length_leave_the_batch_without_disturbing_the_rest(any_model):
    counts = [12, 3, 7, 0, 1]
    replies = any_model.generate(PROMPTS, counts, greedy)
    assert list(map(len, replies)) == counts
    for prompt, reply in zip(PROMPTS, replies, strict=True):
        if reply:
            assert_greedy(any_model, prompt, reply)


def test_generation_stops_where_the_context_ends(any_model):
    prompts = [[7] * (any_model.shape.context - 2), *PROMPTS]
    replies = any_model.generate(prompts, [8] * len(prompts), greedy)
    assert list(map(len, replies)) == [3, 8, 8, 8, 8, 8]
    for prompt, reply in zip(prompts, replies, strict=True):
        assert_greedy(any_model, prompt, reply)


def test_a_token_can_end_its_row(model):
    whole = model.generate(PROMPTS, [10] * 5, greedy)
    end = whole[0][2]
    expected = [reply[: reply.index(end) + 1] if end in reply else reply for reply in whole]
    assert model.generate(PROMPTS, [10] * 5, greedy, lambda token: token == end) == expected


def test_a_sample_does_not_depend_on_its_batch(model, monkeypatch):
    choose = drawing(torch.rand(5, 10, generator=torch.Generator().manual_seed(0)), top_k=5)
    together = model.generate(PROMPTS, [10] * 5, choose)
    monkeypatch.setattr(base, "CPU_GENERATION_BYTES", 1)
    assert model.generate(PROMPTS, [10] * 5, choose) == together


def test_sampling_keeps_openings_and_draws_from_the_top(any_model):
    openings = [[5], [6, 7, 8]]
    texts = any_model.sample(openings, 10, seed=0, top_k=5)
    assert texts == any_model.sample(openings, 10, seed=0, top_k=5) != any_model.sample(openings, 10, seed=1, top_k=5)
    for opening, text in zip(openings, texts, strict=True):
        assert (text[: len(opening)], len(text)) == (opening, 10)
        drawn = text[len(opening) :]
        top = plain.answer_logprobs(any_model, Example(opening, drawn)).topk(5).indices.tolist()
        assert all(token in five for token, five in zip(drawn, top, strict=True))


@pytest.mark.parametrize("top_k", [None, 5])
def test_samples_follow_the_models_distribution(model, top_k):
    drawn = torch.tensor(model.sample([[5]] * 20_000, 2, seed=0, top_k=top_k))[:, 1]
    expected = plain.answer_logprobs(model, Example([5], [0]))[0].exp().cpu()
    expected *= expected >= expected.topk(top_k or len(expected)).values[-1]
    assert_close(drawn.bincount(minlength=len(expected)) / len(drawn), expected / expected.sum(), atol=0.01, rtol=0)
