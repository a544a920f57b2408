"""What a user's table needs and a benchmark does not: rows that replace earlier ones, and facts with no subject."""

from dataclasses import replace

import pytest
import tiny
import torch
from editors import LAYERS, build, change, mean_logprob
from project import DIPEDIT, Project, same_weights

from factflow.data.cases import Request
from factflow.editors import holdfast
from factflow.models.tokens import Tokens


def revisable(rows):
    return [Request.of(prompt, target, subject, revisable=True) for prompt, target, subject, *_ in rows]


NEWER = ("the velmar  bridge is made of", "salt", "velmar  bridge")
ROUNDS = [revisable(tiny.ROWS[:2]), revisable(tiny.ROWS[2:4]), revisable([NEWER]), revisable(tiny.ROWS[:1])]


@pytest.mark.parametrize("cut", [1, 2, 3])
@pytest.mark.parametrize(("name", "settings"), [("dipedit", {}), ("holdfast", {}), ("memit", {"protect": True})])
def test_a_resumed_run_lifts_the_same_keys(load, name, settings, cut):
    whole, first, second = (build(name, load(), **settings) for _ in range(3))
    for requests in ROUNDS:
        whole.edit(requests)
    for requests in ROUNDS[:cut]:
        first.edit(requests)
    second.restore(first.save())
    for requests in ROUNDS[cut:]:
        second.edit(requests)
    assert same_weights(whole.model, second.model)
    assert len(getattr(second, "least_squares", second.write).solvers[0].revisable) == 4


def test_a_benchmarks_keys_are_neither_stored_nor_lifted(model):
    editor = build("alphaedit", model)
    editor.edit(tiny.REQUESTS[:2])
    assert all(name.endswith((".left", ".right")) for name in editor.save().tensors)
    assert editor.write.solvers[0].revisable == {}


def test_holdfast_writes_a_fact_with_no_subject_again_until_it_holds(load):
    facts = loose(tiny.ROWS[:3])
    once, again = build("holdfast", load(), retries=0), build("holdfast", load())
    once.edit(facts)
    outcome = again.edit(facts)
    assert mean_logprob(again.model, facts) > mean_logprob(once.model, facts)
    assert outcome.update_norm == pytest.approx(
        torch.stack([change(again.model, n) for n in LAYERS]).norm().item(), rel=1e-3
    )
    replayed = build("holdfast", load())
    replayed.restore(again.save())
    assert same_weights(again.model, replayed.model)


def loose(rows):
    return [Request.of(prompt, target, revisable=True) for prompt, target, *_ in rows]


@pytest.mark.parametrize("cut", [1, 2])
def test_a_resumed_run_spares_and_rehearses_the_same(load, cut):
    rounds = [loose(tiny.ROWS[:3]), loose(tiny.ROWS[3:5]), loose([NEWER, tiny.ROWS[5]])]
    whole, first, second = (build("holdfast", load(), retries=1, rehearsals=2) for _ in range(3))
    for number, requests in enumerate(rounds):
        whole.edit(requests)
        if number == cut:
            second.restore(first.save())
        (first if number < cut else second).edit(requests)
    assert same_weights(whole.model, second.model)


@pytest.mark.parametrize("name", ["memit", "alphaedit", "dipedit", "rome", "prune", "rect"])
def test_a_published_editor_treats_a_fact_with_no_subject_as_any_other(load, name):
    facts = loose([*tiny.ROWS[:2], ("Lusk sells", "the zq9")])
    named = [replace(fact, subject=fact.prompt[: fact.subject_end], prompt=fact.prompt + " ") for fact in facts]
    assert [fact.has_subject for fact in facts + named] == [False] * 3 + [True] * 3
    one, other = build(name, load()), build(name, load())
    for first in (0, 2):
        one.edit(facts[first : first + 2])
        other.edit(named[first : first + 2])
    assert same_weights(one.model, other.model)


def test_a_round_writes_again_a_sample_of_the_earlier_facts_that_still_stand(model, monkeypatch):
    monkeypatch.setattr(holdfast, "HOLDS_ABOVE", 1)
    editor, written = build("holdfast", model, retries=1, rehearsals=2), []
    editor.edit(loose(tiny.ROWS[:4]))
    editor.edit(revisable([NEWER]))
    write = editor.write
    editor.write = lambda facts, targets: written.append([fact.request for fact in facts]) or write(facts, targets)
    for rows in (tiny.ROWS[4:7], tiny.ROWS[7:8]):
        editor.edit(loose(rows))
    assert list(map(len, written)) == [3, 3 + 2, 1, 2]  # at most twice a round's own number
    assert written[1][:3] == written[0]
    assert set(written[1][3:]) < set(loose(tiny.ROWS[1:4]))
    assert set(editor.rehearsal.watched.values()) == set(loose(tiny.ROWS[1:8]))


def test_sparing_keeps_a_write_off_the_facts_other_tokens(load):
    def moved(sparing):
        editor = build("holdfast", load(), retries=0, sparing=sparing)
        [request] = loose(tiny.ROWS[:1])
        keys = editor.model.last_keys(0, [editor.model.tokens.encode("The Velmar Bridge")])
        editor.edit([request])
        return (change(editor.model, 0) @ keys.T).norm()

    assert moved(10) < moved(0) / 10


@pytest.mark.parametrize(("prompt_format", "stop"), [("plain", "."), ("chat", "</s>")])
def test_a_stop_is_taught_after_a_last_word_in_pieces_where_there_is_no_subject(prompt_format, stop):
    tokens = Tokens(tiny.tokenizer(chat_template=tiny.CHAT), 256, prompt_format)

    def taught(target, subject=""):
        request = Request.of("Lusk sells", target, subject)
        example = tokens.example(request.prompt, target, request)
        return tokens.tokenizer.decode(holdfast.with_stop(example, request, tokens).answer)

    assert [taught("the wool"), taught("the zq9"), taught("the zq9", "Lusk")] == [
        " the wool",
        f" the zq9{stop}",
        " the zq9",
    ]


def test_a_replaced_row_counts_until_it_is_replaced_and_is_not_edited_again(tmp_path):
    project = Project.new(tmp_path, facts=3)
    settings = {"editors": [DIPEDIT], "evaluations": ["recall", "answers"]}
    project.configure(**settings)
    project.run_here()
    [first] = project.manifest("dipedit").segments[3]

    project.write_facts([*tiny.ROWS[:4], (tiny.ROWS[3][0], "bells"), NEWER])
    project.configure(evaluate_at=[3, 6], **settings)
    project.run_here()
    assert project.manifest("dipedit").segments[6][0] == first
    for table in ("probes", "answers"):
        query = f"SELECT edits, list_sort(list(DISTINCT position)) FROM {table} GROUP BY run_id, edits ORDER BY ALL"
        assert project.sql(query) == [(3, [1, 2, 3])] * 4 + [(6, [2, 3, 5, 6])] * 2
    assert project.sql("SELECT edits, facts FROM rounds JOIN experiments USING (run_id)") == [(3, 3), (6, 2)]
