"""IKE: what the model is given to read, and that sharing it changes no result."""

import json
import re
from collections import Counter
from pathlib import Path

import pytest
import records
import tiny
import torch
from editors import ROUNDS, TRAINING, build, encoder, examples
from project import EXPERIMENT, Project, same_weights
from torch.testing import assert_close

from benchmarks import plain
from factflow.common.errors import FactflowError
from factflow.data.cases import Request
from factflow.data.prepared import read_facts
from factflow.editors.ike import without_prefix
from factflow.models.loading import load_model
from factflow.models.tokens import Example
from factflow.pipeline.code import Code
from factflow.pipeline.config import read_config
from factflow.pipeline.planning.plan import make_plan
from factflow.pipeline.planning.sources import Sources

REQUEST = tiny.REQUESTS[0]
ROOMY = {"max_position_embeddings": 2048}


def reading(model, query, following=0):
    [routed] = model.route([model.tokens.prompt(query)], [following])
    return [*routed.prefix, *routed.prompt]


def test_the_ratio_and_the_order_hold_and_no_weight_changes(load):
    model = load(**ROOMY)
    build("ike", model, demonstrations=32).edit([REQUEST])
    *shown, own, last = model.tokens.decode(reading(model, "Lusk sells")).split("\n\n")
    assert own == "New Fact: The Velmar Bridge is made of copper\nPrompt: The Velmar Bridge is made of copper"
    assert last == "New Fact: The Velmar Bridge is made of copper\nPrompt: Lusk sells"

    facts, answered = zip(*(re.fullmatch("New Fact: (.*)\nPrompt: (.*)", each).groups() for each in shown), strict=True)
    kinds = Counter(re.sub(r"\b[A-H][aeiou]\b", "X", text) for text in answered)
    assert kinds == {"X sells salt": 4, "X trades in salt": 12, "Old X sells fish": 16}
    texts = [f"{fact.request.prompt} {fact.request.target}" for fact in TRAINING]
    nearness = encoder()(texts) @ encoder()(["The Velmar Bridge is made of copper"])[0]
    assert list(facts) == [texts[number] for number in nearness.argsort()[-32:]]
    assert same_weights(model, load(**ROOMY))


@pytest.mark.parametrize("architecture", tiny.ARCHITECTURES)
def test_the_shared_cache_equals_reading_the_whole_text(load, architecture):
    tokens = tiny.tokenizer("<s> $A", marks_start=architecture == "llama")
    model, base = load(architecture, tokens=tokens), load(architecture, tokens=tokens)
    build("ike", model, demonstrations=2).edit(ROUNDS[0])
    asked = examples(model, tiny.REQUESTS)
    wholes = [reading(model, request.prompt) for request in tiny.REQUESTS]
    assert all(whole.count(0) == 1 == whole.index(0) + 1 for whole in wholes)  # one start token, at the start
    expected = [plain.logprob(base, Example(whole, each.answer)) for whole, each in zip(wholes, asked, strict=True)]
    assert [result.logprob for result in model.score(asked)] == pytest.approx(expected, abs=1e-3)


def test_the_demonstrations_run_once_for_all_their_queries(model):
    build("ike", model).edit([REQUEST])
    length, fed = len(reading(model, REQUEST.prompt)), []
    model.network.get_input_embeddings().register_forward_pre_hook(lambda _, given: fed.append(given[0].numel()))
    model.score(examples(model, tiny.REQUESTS))
    assert length < sum(fed) < 2 * length


def test_each_query_retrieves_from_all_the_stored_facts_by_its_prompt(model):
    requests = [Request.of(f"The tower {number * 37} belongs to", "the queen") for number in range(20)]
    editor = build("ike", model, demonstrations=0)
    editor.edit(requests[:10])
    editor.edit([*requests[10:], Request.of(requests[3].prompt, "a monk")])
    queries = [request.prompt for request in requests] + [row[4] for row in tiny.ROWS]
    nearest = (encoder()(queries) @ encoder()(queries[:20]).T).argmax(1).tolist()
    assert nearest[:20] == list(range(20))
    for query, number in zip(queries, nearest, strict=True):
        fact = f"{queries[number]} {'a monk' if number == 3 else 'the queen'}"
        assert model.tokens.decode(reading(model, query)).endswith(f"New Fact: {fact}\nPrompt: {query}")


def test_demonstrations_give_way_first_and_then_an_error_names_the_row(load):
    model, roomy = load(), load(**ROOMY)
    for each in (model, roomy):
        build("ike", each, demonstrations=32).edit([REQUEST])
    whole, usual, short = reading(roomy, "Lusk sells"), reading(model, "Lusk sells"), reading(model, "Lusk sells", 150)
    assert len(whole) > 256 > len(usual) > 256 - 150 >= len(short)
    assert (whole[-len(usual) :], whole[-len(short) :]) == (usual, short)
    assert len(model.score([Example(model.tokens.prompt("Lusk sells"), [7] * 150)])[0].predicted) == 150
    assert reading(model, "Lusk sells", 245) == model.tokens.prompt("Lusk sells")
    with pytest.raises(FactflowError, match=r"line 9 .* the model reads 256"):
        build("ike", model).edit([Request.of("Lusk sells", "salt " * 130, origin="line 9")])


def test_answers_of_ordinary_length_get_the_same_demonstrations_after_a_long_query(model):
    build("ike", model, demonstrations=32).edit([REQUEST])
    assert len({tuple(reading(model, "salt " * 100, following)) for following in range(30)}) == 1


def test_in_a_chat_the_demonstrations_lie_inside_the_users_turn(tmp_path):
    model = load_model(
        tiny.save_model(tmp_path, tokens=tiny.tokenizer(chat_template=tiny.CHAT)), "cpu", "float32", "chat"
    )
    build("ike", model, demonstrations=1).edit([REQUEST])
    text = model.tokens.tokenizer.decode(reading(model, "Lusk sells"))
    assert re.fullmatch(r"<s>01 Jan 2025 \[user\] New Fact: [^<\[]*Prompt: Lusk sells</s>\[answer\]", text)


def test_too_few_demonstrations_of_a_kind_are_refused(model):
    with pytest.raises(FactflowError, match="give 40 retain demonstrations, and 50 are needed"):
        build("ike", model, demonstrations=100)


@pytest.mark.parametrize(
    ("prompt", "subject", "kept"),
    [
        ("It rained. He left.\nThe home of St. Anne is", "St. Anne", "The home of St. Anne is"),
        ('He said "no." Ora lies near', "Ora", "Ora lies near"),
        ("It rained. The isle lies near", "Ora", "It rained. The isle lies near"),
    ],
)
def test_a_paraphrase_loses_its_unrelated_prefix(prompt, subject, kept):
    assert without_prefix(prompt, subject) == kept


def test_an_embedding_does_not_depend_on_its_company():
    texts = [row[0] for row in tiny.ROWS]
    assert_close(encoder()(texts), torch.cat([encoder()([text]) for text in texts]), atol=1e-5, rtol=0)


@pytest.fixture
def planned(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Project.new(tmp_path)
    tiny.save_encoder(tmp_path / "encoder")
    cases = [records.counterfact(number, subject=row[2]) for number, row in enumerate(tiny.ROWS)]
    for number, case in enumerate(cases):
        case["neighborhood_prompts"] = ["Everyone knows", f"Only {number} knows"]
    (tmp_path / "cf.json").write_text(json.dumps(cases))

    def planned(edits, **entry):
        editors = [{"name": "ike", "encoder": "encoder"} | entry]
        experiment = EXPERIMENT | {"datasets": ["cf.json"], "editors": editors, "edits": edits}
        sources = Sources(Path("results"), Code())
        plan = make_plan(read_config({"experiments": [experiment]}), sources=sources)
        return list(sources.notices), plan.runs[-1].recipe

    return planned


def test_training_facts_hold_nothing_of_those_under_test(planned):
    notices, recipe = planned(3, train={"path": "cf.json", "edits": 7})
    kept = read_facts(Path("results") / recipe.statistics[0]).values()
    assert [fact.id for fact in kept] == [3, 4, 5, 6]
    neighbours = [probe.prompt for fact in kept for probe in fact.probes if probe.kind == "neighbor"]
    assert neighbours == [f"Only {number} knows" for number in range(3, 7)]
    assert notices == ["cf.json: 3 of 7 training facts overlap cf, and are left out."]


def test_testing_more_facts_keeps_the_recipe_unless_they_overlap(planned):
    assert planned(3)[1] == planned(6)[1]
    assert planned(3, train="cf.json")[1] != planned(6, train="cf.json")[1]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"train": {"path": "cf.json", "edits": 3}}, "every training fact in cf.json is among those under test"),
        ({"train": {"path": "cf.json", "edits": 30}}, "cf.json has 9 facts"),
        ({"train": "gone.json"}, "gone.json is not a file"),
        ({"encoder": "."}, "no .safetensors weights"),
    ],
)
def test_training_facts_or_an_encoder_that_cannot_serve_are_refused_while_planning(planned, entry, message):
    with pytest.raises(FactflowError, match=re.escape(message)):
        planned(3, **entry)
