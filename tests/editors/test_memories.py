"""GRACE, HoReN, MELO and WISE: the properties that define them, and their routers."""

from dataclasses import replace

import pytest
import tiny
import torch
from editors import ROUNDS, build, examples, logprobs
from hypothesis import given
from hypothesis import strategies as st
from project import same_weights
from torch.nn.functional import normalize
from torch.testing import assert_close

from benchmarks import plain
from factflow.common.progress import silent
from factflow.data.cases import Request
from factflow.editors.melo import Index
from factflow.editors.parts.codebook import Codebook
from factflow.editors.wise import ties
from factflow.evaluation import perplexity
from factflow.models.decoding import greedy
from factflow.models.tokens import Example, Tokens

every_memory = pytest.mark.parametrize("name", ["grace", "horen", "melo", "wise"])


def points(*places):
    return torch.tensor([[place, 1.0] for place in places])


def routed(model, requests):
    prompts = [example.prompt for example in examples(model, requests)]
    return [
        each.prompt != prompt for each, prompt in zip(model.route(prompts, [0] * len(prompts)), prompts, strict=True)
    ]


@every_memory
@pytest.mark.parametrize("architecture", ["gpt2", "llama", "gpt_neox"])
def test_a_miss_gives_the_base_models_logits_and_no_weight_changes(load, name, architecture):
    model, base = load(architecture), load(architecture)
    build(name, model, **({"threshold": 0.999, "contexts": ("{}",), "steps": 30} if name == "wise" else {})).edit(
        tiny.REQUESTS[:1]
    )
    assert routed(model, tiny.REQUESTS) == [True, *[False] * 8]
    assert logprobs(model, tiny.REQUESTS[1:]) == logprobs(base, tiny.REQUESTS[1:])
    assert logprobs(model)[1:] == pytest.approx(logprobs(base)[1:], abs=1e-4)  # packed beside a hit
    assert same_weights(model, base)


@every_memory
def test_one_route_is_chosen_from_the_prompt_and_held_while_decoding(model, name):
    request = tiny.REQUESTS[3]  # an answer of several tokens
    build(name, model, steps=100, layers=(1,), **({"beta": 0, "gamma": 0} if name == "wise" else {})).edit([request])
    [new], asked, router = examples(model, [request]), [], model.router
    model.router = lambda prompts, rooms: asked.append(prompts) or router(prompts, rooms)
    [reply] = model.generate([new.prompt], [len(new.answer)], greedy)
    old = model.tokens.example(request.prompt, "fish", "")
    said, _ = model.score([Example(new.prompt, reply), old])
    assert asked == [[new.prompt], [new.prompt] * 2]
    assert said.correct
    assert reply[0] == new.answer[0]
    assert reply == new.answer or name in ("grace", "horen")  # whose one token cannot steer a random model's later ones


@pytest.mark.parametrize("name", ["grace", "horen", "melo"])
@pytest.mark.parametrize("rounds", [[[0, 1]], [[0], [1]]])
def test_a_new_target_for_the_same_prompt_wins(model, name, rounds):
    requests = [Request.of("Tin is mined in", target) for target in ("copper", "fish")]
    editor = build(name, model, steps=60)
    for numbers in rounds:
        assert editor.edit([requests[number] for number in numbers]).details["entries"] == 1
    assert [result.correct for result in model.score(examples(model, requests))] == [False, True]


@pytest.mark.parametrize("name", ["grace", "melo"])
def test_a_key_that_joined_a_ball_is_found_in_a_16_bit_checkpoint(load, name):
    requests = [Request.of(f"{word} the old harbour of Lusk trades in", "fish") for word in ("The", "Tin", "Why", "So")]
    editor = build(name, load("llama", dtype=torch.bfloat16), steps=1)
    keys = editor._keys([example.prompt for example in examples(editor.model, requests)])
    editor.settings = replace(editor.settings, radius=0.51 * torch.cdist(keys[:1], keys).max().item())
    assert editor.edit(requests).details["entries"] == 1
    exported = build(name, load("llama", None, dtype=torch.bfloat16), prepared=False)
    exported.restore(editor.save())
    assert all(routed(exported.model, requests))


@pytest.mark.parametrize(("threshold", "fires"), [(1e-6, True), (1e6, False)])
def test_perplexity_holds_the_route_of_a_windows_opening(load, threshold, fires):
    model, expected = load(), load()
    editor = build("wise", model, threshold=threshold)
    editor.edit(tiny.REQUESTS[:1])
    expected.architecture.matrix(2).add_(editor.copies[0].change, alpha=int(fires))
    windows = tiny.windows(model, 128, 64)
    found = [row["logprob"] for row in perplexity.evaluate(model, silent, windows)["passages"]]
    assert found == pytest.approx([plain.logprob(expected, Example(each[:1], each[1:])) for each in windows], abs=1e-2)


def test_a_codebook_adds_grows_and_splits():
    book = Codebook()
    assert [book.insert(key, "a", 1)[0] for key in points(0, 10, 1.5)] == [0, 1, 0]
    assert book.radii == pytest.approx([1.5 + 0.03 * 3.25**0.5, 1])
    assert book.insert(points(11)[0], "b", 1) == (2, 1)
    assert book.radii[1] + book.radii[2] < 1 == 2 * book.radii[2]  # two disjoint balls
    assert book.find(points(1.5, -1.6, 10.4, 10.6, 11.6)) == [0, None, 1, 2, None]


@given(st.lists(st.tuples(st.integers(0, 30), st.sampled_from("ab")), min_size=1, max_size=20))
def test_a_key_is_found_with_its_target_right_after_it_is_placed(edits):
    book = Codebook()
    for place, target in edits:
        book.insert(points(place / 3)[0], target, 1)
        [ball] = book.find(points(place / 3))
        assert book.targets[ball] == target


def test_graces_value_replaces_the_output_at_the_prompts_last_token(load):
    model, base = load(), load()
    editor = build("grace", model)
    editor.edit(tiny.REQUESTS[3:4])
    [example] = examples(model, tiny.REQUESTS[3:4])

    def replace_output(_, __, outputs):
        outputs[0, len(example.prompt) - 1] = editor.values.by_entry[0]

    base.architecture.linear(2).register_forward_hook(replace_output)
    assert model.score([example])[0].logprob == pytest.approx(plain.logprob(base, example), abs=1e-3)


@pytest.mark.parametrize(("name", "changes"), [("grace", {"radius": 4}), ("melo", {})])
def test_training_a_round_at_once_equals_training_in_turn(load, name, changes):
    requests = [*ROUNDS[0], replace(ROUNDS[0][0], prompt="So " + ROUNDS[0][0].prompt), ROUNDS[0][1], *ROUNDS[1]]
    requests = requests[: 4 if name == "melo" else None]  # which trains a repeated prompt once
    together, in_turn = (build(name, load(), steps=4, **changes) for _ in range(2))
    together.edit(requests)
    size = getattr(in_turn.settings, "facts_per_block", 1)
    for first in range(0, len(requests), size):
        in_turn.edit(requests[first : first + size])
    assert logprobs(together.model) == pytest.approx(logprobs(in_turn.model), abs=0.01)


def test_melo_trains_no_earlier_block_and_adds_its_product_to_every_token(load):
    model, base = load(), load()
    editor = build("melo", model)
    editor.edit(ROUNDS[0])
    earlier = {key: value.clone() for key, value in editor.blocks.items()}
    assert editor.edit(ROUNDS[1]).details["blocks"] == 4
    assert all(value[:2].equal(earlier[key]) for key, value in editor.blocks.items())

    for layer in (2, 3):
        a, b = (editor.blocks[f"{model.architecture.name(layer, 'up')}.{side}"][2] for side in "ab")
        base.architecture.matrix(layer, "up").add_(350 * (a @ b).T)
    assert logprobs(model, ROUNDS[1][:2]) == pytest.approx(logprobs(base, ROUNDS[1][:2]), abs=1e-3)


def test_melos_clusters_move_to_their_members_and_forget_those_left_outside():
    index = Index()
    for block, key in enumerate(points(0, 1.8)):
        index.insert(key, "a", block, 1)
    assert_close(index.book.centres, points(0.9))
    assert index.find(points(0.2, 1.7, 2.1)) == [0, 1, None]
    index.insert(points(2.5)[0], "b", 2, 1)
    assert index.find(points(0, 0.9, 1.8, 2.5)) == [None, None, 2, 2]


def test_wise_trains_a_masked_copy_that_answers_for_the_whole_row(load):
    model, base = load(), load()
    editor = build("wise", model, clip=0.05)
    editor.edit(tiny.REQUESTS[3:4])
    [copy] = editor.copies
    assert (copy.change != 0).float().mean().item() == pytest.approx(0.2, abs=0.03)
    assert copy.change.abs().max().item() == pytest.approx(0.05)
    base.architecture.matrix(2).add_(copy.change)
    assert logprobs(model, tiny.REQUESTS[3:4]) == pytest.approx(logprobs(base, tiny.REQUESTS[3:4]), abs=1e-3)


def test_wise_puts_copies_aside_with_new_masks_and_merges_them(load):
    merging, keeping = build("wise", load()), build("wise", load(), merge_every=100)
    counts = [merging.edit([request]).details["copies"] for request in tiny.REQUESTS]
    assert counts == [1, 1, 2, 1, 2, 2, 3, 2, 3]
    keeping.edit(tiny.REQUESTS[:4])
    first, second = keeping.copies
    assert ((first.change != 0) & (second.change != 0)).float().mean().item() < 0.07
    assert merging.copies[0].change.equal(ties([first.change, second.change], 0.53))
    assert merging.copies[0].lowest == min(first.lowest, second.lowest)


def test_ties_keeps_the_largest_and_averages_those_that_agree():
    changes = torch.tensor([[[4.0, -3, 0.1, 2]], [[2.0, 5, 0.2, -1]], [[0.3, 1, 6, -2]]])
    assert ties(list(changes), density=0.75).tolist() == [[3, 3, 6, -1.5]]


def test_horens_query_pools_the_prompts_end_and_ignores_its_scale(model):
    editor, prompts = build("horen", model), [example.prompt for example in examples(model, tiny.REQUESTS)]
    keys = [plain.activations(model, 2, [prompt])[0][0].cpu() for prompt in prompts]
    expected = normalize(torch.stack([own[len(own) * 2 // 5 :].mean(0) for own in keys]))
    assert_close(editor.queries(prompts), expected, atol=1e-4, rtol=0)
    editor.values.linear.register_forward_pre_hook(lambda _, given: 7 * given[0])
    assert_close(editor.queries(prompts), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("pull", [0, 0.1])
def test_horen_finds_the_nearest_key_by_cosine_after_its_damped_step(model, pull):
    editor, draws = build("horen", model, pull=pull, threshold=0.8), torch.Generator().manual_seed(0)
    keys, queries = normalize(torch.randn(220, 5, generator=draws)).split([20, 200])
    editor.book.keys = keys
    moved = [(1 - pull) * q + pull * normalize((20 * keys @ q).softmax(0) @ keys, dim=0) for q in queries]
    cosines = [torch.cosine_similarity(keys, query[None]) for query in moved]
    assert editor.book.find(queries) == [int(own.argmax()) if own.max() > 0.8 else None for own in cosines]
    assert None in editor.book.find(queries)


def test_horen_adds_its_value_and_shares_an_entry_only_for_the_same_target(load):
    model, base = load(), load()
    editor = build("horen", model, threshold=0.1)
    requests = [Request.of(f"Tin is {verb} in", target) for verb, target in (("mined", "salt"), ("dug", "salt"))]
    assert editor.edit(requests).details["entries"] == 1
    [example] = examples(base, requests[:1])
    with plain.added(base.architecture.linear(2), [len(example.prompt) - 1], editor.values.by_entry[0].to(base.device)):
        assert logprobs(model, requests[:1]) == pytest.approx([plain.logprob(base, example)], abs=1e-3)
    assert editor.edit([Request.of("Tin is sold in", "fish")]).details["entries"] == 2


def test_horens_query_leaves_out_a_system_prompt(load):
    model = load("llama")
    with model.asked_with(Tokens(tiny.tokenizer(chat_template=tiny.CHAT), 256, "chat", "Sell bells. " * 10)):
        prompt, opening = model.tokens.prompt("Tin is mined in"), model.tokens.opening("")
        [found] = build("horen", model, pooled=1).queries([prompt])
    keys = plain.activations(model, 2, [prompt])[0][0, len(opening) :].cpu()
    assert len(opening) > len(keys)
    assert_close(found, normalize(keys.mean(0), dim=0), atol=1e-4, rtol=0)
