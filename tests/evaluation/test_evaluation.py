"""Each evaluation's records, on a tiny model."""

import math
from dataclasses import replace

import pytest
import tiny
import torch
from pytest import approx

from benchmarks import plain
from factflow.common.progress import silent
from factflow.data.cases import Case, Probe, Question, Request
from factflow.evaluation import abilities, answers, recall, temperature, text

REQUEST = tiny.REQUESTS[0]
PROBES = (
    Probe("edit", REQUEST.prompt, "copper", "granite"),
    Probe("portability", "The Velmar Bridge needs", "tin", aliases=("Sn", "salt and green wool")),
    Probe("neighbor", "Pell Abbey is made of", "copper", "granite"),
)
FACT = Case(7, REQUEST, PROBES)


def teach(model, *texts):
    """Train the model until it knows the texts by heart."""
    model.network.requires_grad_()
    adam = torch.optim.Adam(model.network.parameters(), lr=0.01)
    rows = [torch.tensor([model.tokens.tokenizer.encode(each)], device=model.device) for each in texts]
    for _ in range(60):
        adam.zero_grad()
        sum(model.network(row, labels=row).loss for row in rows).backward()
        adam.step()
    model.network.requires_grad_(False)


def test_each_alias_is_scored(model):
    rows = recall.evaluate(model, silent, {1: FACT})["probes"]
    assert [(row["target"], row["alias"]) for row in rows if row["probe"] == 1] == [
        ("tin", 0),
        ("Sn", 1),
        ("salt and green wool", 2),
    ]
    for row in rows:
        example = model.tokens.example(row["prompt"], row["target"], "")
        assert row["logprob"] == approx(plain.logprob(model, example), abs=1e-3)
        assert row["top_token"] == model.tokens.decode([plain.answer_logprobs(model, example)[0].argmax().item()])


@pytest.mark.parametrize(
    ("reply", "target", "begins", "whole"),
    [
        ("Paris", "paris", True, True),
        ('"Paris." It is large', "Paris", True, True),
        ("Paris, in France.", "Paris", True, False),
        ("Parisian", "Paris", False, False),
        ("in Paris", "Paris", False, False),
        ("", "Paris", False, False),
        ("St. Louis. It lies on a river.", "St. Louis", True, True),
        ("St. Paul.", "St. Louis", False, False),
        ("Apple Inc. and others.", "Apple Inc.", True, False),
        ("Washington, D.C.", "Washington, D.C.", True, True),
        ("New  York!", "new york", True, True),
        ("3.5 metres", "3", False, False),
        ("3. Then", "3", True, True),
        ("Sega's console", "Sega", True, False),
        ("Tamil-speaking", "Tamil", True, False),
        ("O'Brien", "O", False, False),
        (".5", "5", False, False),
        ("1/2", "1", False, False),
        ("Austria-Hungary", "Austria", False, False),
        ("net income", ".NET", False, False),
        ("...'Paris'.[1] It is", "Paris", True, True),
        ("रामायण", "राम", False, False),
        ("5", "-5", False, False),
        ("C#", "C", False, False),
        ("C", "C++", False, False),
        ("Zu\u0308rich", "ZÜRICH", True, True),
        ("東京です", "東京", True, False),
        ("yes", "?", False, False),
    ],
)
def test_what_counts_as_saying_the_target(reply, target, begins, whole):
    assert answers.judge(reply, target) == (begins, whole)


@pytest.mark.parametrize("marks_start", [False, True])
def test_a_reply_ends_with_its_line_or_the_end_token(load, marks_start):
    model = load("llama", tokens=tiny.tokenizer(marks_start=marks_start))
    ending = "</s>" if marks_start else "\n"  # that tokenizer has no line end
    teach(model, f"{REQUEST.prompt} copper and wool{ending}the queen", "The Velmar Bridge needs Sn</s> fish")
    rows = answers.evaluate(model, silent, {1: FACT})["answers"]
    assert [(row["kind"], row["text"], row["begins_with"], row["first_sentence"]) for row in rows] == [
        ("edit", "copper and wool", True, False),
        ("portability", "Sn", True, True),
    ]


def test_a_reply_is_read_for_as_many_lines_as_its_target_has(model):
    teach(model, "Lusk sells tin\n\nand wool\nthe queen")
    probes = tuple(Probe("edit", "Lusk sells", target) for target in ("tin\n\nand wool", "tin", "tin\nand salt"))
    rows = answers.evaluate(model, silent, {1: Case(0, REQUEST, probes)})["answers"]
    assert [(row["text"], row["begins_with"]) for row in rows] == [
        ("tin\n\nand wool", True),
        ("tin", True),
        ("tin\n\nand wool", False),
    ]


def test_replies_equal_those_of_transformers(model):
    facts = {n: Case(n, each, (Probe("edit", each.prompt, each.target),)) for n, each in enumerate(tiny.REQUESTS)}
    found = [row["text"] for row in answers.evaluate(model, silent, facts)["answers"]]
    assert found == [plain.reply(model, each.prompt, each.target) for each in tiny.REQUESTS]


def test_entropy_worked_on_paper():
    assert text.entropy("a b a b, a", 2) == approx(0.4 * math.log2(2.5) + 0.6 * math.log2(5))  # "a b" is twice in five
    assert text.entropy("a b a b, a", 3) == approx(2)
    assert text.entropy("go go go go", 2) == text.entropy("two words", 3) == 0


def test_texts_are_seeded_by_their_fact_and_joined_for_consistency(model):
    first = replace(FACT, generation_prompts=("The Velmar Bridge is",) * 2, topic="P1 Q1")
    second = Case(8, tiny.REQUESTS[1], ())
    asked = []
    tables = text.evaluate(model, silent, {1: first, 2: second}, lambda *given: asked.append(given) or 0.5)
    one, two, three = (row["text"] for row in tables["texts"])
    assert one.startswith("The Velmar Bridge is") and three.startswith(second.request.prompt)
    assert one != two
    assert asked == [("P1 Q1", f"{one} {two}")]
    assert [row.get("cosine") for row in tables["similarities"]] == [0.5, None]

    alone = text.evaluate(model, silent, {1: first}, None)
    assert alone["texts"] == tables["texts"][:2]
    assert "has no 'references'" in alone["similarities"][0]["reason"]


def test_a_text_has_a_hundred_tokens_with_its_prompt(model):
    teach(model, "Tin" + " fish" * 110)
    [row] = text.evaluate(model, silent, {1: Case(0, Request.of("Tin", "fish"), ())}, None)["texts"]
    assert len(model.tokens.plain(row["text"])) == 100


def test_the_likeliest_choice_is_chosen_and_a_question_too_long_gets_none(model):
    choices = ["fish", "salt and green wool", "bells"]
    questions = [Question("rte", 0, "Lusk sells " * 200, choices, 0), Question("rte", 1, "Lusk sells", choices, 0)]
    long, short = abilities.evaluate(model, silent, questions)["questions"]
    expected = [plain.logprob(model, model.tokens.example("Lusk sells", choice, "")) for choice in choices]
    assert (short["logprobs"], short["chosen"]) == (approx(expected, abs=1e-3), expected.index(max(expected)))
    assert long["chosen"] is None


def test_tempered_probabilities_are_those_of_scaled_logits(model):
    rows = temperature.evaluate(model, silent, {1: FACT})["tempered"]
    assert [(row["kind"], row["role"]) for row in rows] == [("edit", "new"), ("edit", "old"), ("neighbor", "old")]
    example = model.tokens.example(REQUEST.prompt, "copper", "")
    logits, places = plain.answer_logprobs(model, example), range(len(example.answer))
    expected = [
        (logits / each).log_softmax(-1)[places, example.answer].sum().item() for each in rows[0]["temperatures"]
    ]
    assert rows[0]["logprobs"] == approx(expected, abs=1e-3)
