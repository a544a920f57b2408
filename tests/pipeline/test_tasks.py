"""Fact checking and question answering, from their files through fine-tuning and training to the tables."""

import json
import re
from contextlib import chdir

import pytest
import records
import tiny
import torch
from peft import PeftModel
from project import Project
from transformers import AutoModelForMaskedLM, AutoModelForSeq2SeqLM, AutoModelForSequenceClassification

from factflow.common.errors import FactflowError
from factflow.data.prepared import read_facts
from factflow.pipeline.config import read_config
from factflow.pipeline.planning.plan import make_plan
from factflow.pipeline.steps import __main__ as steps
from factflow.results.query import query
from factflow.training import loop

NAMES = [f"{first}{last}" for first in "BDKLMT" for last in "aeiou"]
CLAIMS = [
    {"id": 0, "claim": f"{name} {verb} salt.", "label": label}
    for name in NAMES
    for verb, label in (("sells", "SUPPORTS"), ("never sells", "REFUTES"), ("likes", "NOT ENOUGH INFO"))
]
QUESTIONS = [records.zsre(name) | {"answers": ["flute" if name[0] < "L" else "drum"]} for name in NAMES]
BRIEFLY = {"training_steps": 4, "validations": 2, "edits_per_step": 2, "layers": [0]}
GATES = BRIEFLY | {"name": "knowledge-editor", "others": 2}
FT = {"name": "ft", "trains": "all_blocks", "until": "correct", "learning_rate": 0.01}
FEVER = {
    "name": "fever",
    "models": ["encoder"],
    "fine_tune": {"train": "fever.jsonl", "training_steps": 30, "learning_rate": 0.003, "mini_batch": 8},
    "datasets": [{"path": "fever.jsonl", "first": 8, "neighbors": 4}],
    "editors": [FT, GATES | {"train": "fever.jsonl", "sweep": {"loops": [1, 5]}}],
    "edits": 3,
    "protocol": "independent",
}
ZSRE = {
    "name": "zsre",
    "models": ["t5"],
    "fine_tune": {"train": "zsre.json", "training_steps": 40, "learning_rate": 0.01, "mini_batch": 8},
    "datasets": [{"path": "zsre.json", "target": "alternative", "first": 4}],
    "editors": [FT, BRIEFLY | {"name": "mend", "rank": 2, "train": "zsre.json"}],
    "evaluations": ["recall", "answers"],
}


def lines(rows):
    return "\n".join(map(json.dumps, rows))


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    project = Project.new(tmp_path_factory.mktemp("tasks"))
    tiny.save_task_model(project.folder / "encoder", "bert", builder=AutoModelForMaskedLM)
    for architecture in ("distilbert", "t5"):
        tiny.save_task_model(project.folder / architecture, architecture)
    (project.folder / "fever.jsonl").write_text(lines(CLAIMS))
    (project.folder / "zsre.json").write_text(json.dumps(QUESTIONS))
    project.configure({"experiments": [FEVER, ZSRE]})
    project.run_here()
    return project


def plan(project, *experiments):
    with chdir(project.folder):
        return make_plan(read_config({"precision": "float32", "experiments": list(experiments)}))


def test_fevers_undecided_claims_are_left_out_and_counted(read):
    dataset = read(
        "\ufeff\n" + lines(CLAIMS[:6]).replace("REFUTES", "refutes").replace("H I", "H\xa0I"), "fever.jsonl.gz", skip=1
    )
    assert [(fact.id, fact.request.target) for fact in dataset.facts] == [
        (1, "REFUTES"),
        (3, "SUPPORTS"),
        (4, "REFUTES"),
    ]
    assert dataset.notices == ["These keys are not used: id.", "2 claims labelled NOT ENOUGH INFO are left out."]


def test_a_table_with_a_tasks_keys_beside_its_own_stays_a_table(read):
    dataset = read(lines([{"Prompt": "Lusk sells", "Target": "tin", "claim": "Lusk sells tin."}]), "facts.jsonl")
    assert (dataset.is_task, dataset.facts[0].request.target) == (False, "tin")


def test_bad_records_of_a_task_are_named_together(read):
    rows = [{"input": "Who?", "output": [{"provenance": []}]}, {"input": "Who?"}]
    with pytest.raises(FactflowError, match=r"record 0: the target is empty[^$]*record 1, output: Field required"):
        read(lines(rows), "kilt.jsonl")


def test_the_papers_format_gives_its_alternatives_and_the_rephrases_that_are_answered_alike(project):
    def record(question):
        given = {"prediction": "bells", "alternatives": ["flute", "Drum!"], "rephrases": ["Never used"]}
        given["filtered_rephrases"] = [question["rephrase"], question["src"].upper()]
        return given | {"input": question["src"], "output": [{"answer": "flute"}, {"answer": "a flute"}]}

    (project.folder / "kilt.jsonl").write_text(lines(map(record, QUESTIONS[:4])))
    project.configure({"experiments": [ZSRE | {"datasets": ["kilt.jsonl"], "editors": [FT], "edits": 1}]})
    project.run_here()
    model, facts = (
        project.edited_model("unedited", None, "zsre"),
        read_facts(project.results / project.manifest("ft", "zsre").facts),
    )

    def said(prompt):
        return model.tokens.decode(model.predict([model.tokens.prompt(prompt)], [32])[0]).strip()

    for fact, question in zip(facts.values(), QUESTIONS, strict=False):
        assert fact.probes[0].old == said(question["src"])
        assert fact.request.target == {"flute": "Drum!", "drum": "flute"}[fact.probes[0].old]
        assert fact.paraphrases == [question["rephrase"]] * (said(question["rephrase"]) == said(question["src"]))
        assert {(each.old, each.aliases) for each in fact.probes if each.kind == "test"} == {("flute", ("a flute",))}


def test_the_base_model_learns_its_task_and_every_edit_goes_against_its_answer(finished):
    rows = finished.sql(
        "SELECT experiment, editor, success_rate, retain_accuracy, performance_deterioration FROM de_cao "
        "WHERE editor IN ('unedited', 'ft') ORDER BY ALL"
    )
    assert [row[1:3] for row in rows] == [("ft", 100), ("unedited", 0)] * 2
    assert [row[3:] for row in rows[1::2]] == [(100, 0)] * 2
    query = "SELECT value FROM intervals WHERE (experiment, editor, measure) = ('fever', 'unedited', 'test_accuracy')"
    assert finished.sql(query) == [(100,)]


def test_retain_and_deterioration_are_what_the_edited_model_says_to_the_other_records(finished):
    run, said = finished.manifest("ft", "zsre"), {}
    others = [
        probe
        for fact in read_facts(finished.results / run.facts).values()
        for probe in fact.probes
        if probe.kind == "test"
    ]
    for editor in ("unedited", "ft"):
        model = finished.edited_model(editor, None, "zsre")
        answers = model.predict([model.tokens.prompt(probe.prompt) for probe in others], [32] * len(others))
        said[editor] = [model.tokens.decode(answer) for answer in answers]
    before, after = (sum(text == probe.old for text, probe in zip(said[each], others, strict=True)) for each in said)
    kept = sum(map(str.__eq__, *said.values())) / len(others)
    [row] = finished.sql("SELECT retain_accuracy, performance_deterioration FROM de_cao WHERE run_id = ?", run.run_id)
    assert row == pytest.approx((100 * kept, 100 * (1 - after / before)))
    assert kept < 1


def test_curves_and_counts_reach_the_database_and_the_report(finished):
    rows = finished.sql(
        "SELECT editor, training->>'left_out', (SELECT max(step) FROM training WHERE run_id = runs.run_id) "
        "FROM experiments JOIN runs USING (run_id) WHERE experiment = 'fever' ORDER BY place"
    )
    assert [row[1:] for row in rows] == [("8", 30), (None, None), ("8", 4), ("8", 4)]
    reason = "SELECT DISTINCT equivalence_accuracy, reason FROM de_cao WHERE experiment = 'fever'"
    assert finished.sql(reason) == [(None, "no fact has a paraphrase")]
    report = (finished.results / "report.html").read_text()
    assert '["knowledge-editor loops=5","multiplier",4,' in report
    assert '["equivalence",3,"no fact has a paraphrase"]' in report


def test_an_editor_whose_best_state_is_the_untrained_one_says_so_wherever_it_is_used(project):
    mend = ZSRE["editors"][1]
    project.configure(
        {
            "experiments": [
                ZSRE
                | {"editors": [mend, mend | {"label": "idle", "learning_rate": 1e-30, "step_learning_rate": 1e-30}]}
            ]
        }
    )
    project.run_here()
    marks = "SELECT editor, training->>'untrained' FROM experiments JOIN runs USING (run_id) WHERE experiment = 'zsre'"
    assert project.sql(marks + " ORDER BY place") == [("unedited", "false"), ("mend", "false"), ("idle", "true")]
    assert "UNTRAINED" in project.call("export", "idle", "out")
    assert json.loads((project.folder / "out/factflow.json").read_text())["untrained"]


def test_a_trained_editor_is_shared_and_trained_again_only_for_what_it_depends_on(project):
    assert len(list(project.results.glob("trained/*"))) == 2

    def again(**changes):
        return {job.step for job in plan(project, FEVER | changes).jobs} - {"database", "report", "evaluate"}

    assert again() == set()
    assert again(edits=6) == {"edit_independently"}
    assert again(protocol="sequential") == {"edit"}
    assert again(seeds=[1]) == {"train", "edit_independently"}
    assert again(datasets=[{"path": "fever.jsonl", "first": 9}]) == {
        "fine_tune",
        "alternatives",
        "train",
        "edit_independently",
    }


def test_a_training_job_that_is_stopped_goes_on_and_a_damaged_state_is_refused(project, monkeypatch):
    path = project.results / project.manifest("knowledge-editor loops=1").trained
    whole = path.read_bytes()
    path.unlink()
    [job] = [job for job in plan(project, FEVER).jobs if job.step == "train"]
    monkeypatch.setattr(loop, "KEEP_SECONDS", 0)
    shares = []

    def progress(share):
        shares.append(share)
        if len(shares) == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        steps.run(job, project.results, progress)
    [kept] = project.results.glob("unfinished/*")
    sound = kept.read_bytes()
    kept.write_bytes(sound[:-1] + b"!")
    with pytest.raises(FactflowError, match="is damaged"):
        steps.run(job, project.results, progress)
    kept.write_bytes(sound)
    steps.run(job, project.results, progress)
    assert shares == [0, 0.25, 0.5, 0.75, 1]
    assert path.read_bytes()[-100_000:] == whole[-100_000:]  # the header holds the time that it took
    assert not kept.exists()


def test_back_translation_gives_paraphrases(project):
    tuned = project.manifest("unedited", "zsre").model.folder
    dataset = {
        "path": "fever.jsonl",
        "first": 4,
        "back_translation": [{"model": f"results/{tuned}", "prefix": "Tin:"}, f"results/{tuned}"],
    }
    project.configure(
        {"experiments": [{"name": "back", "models": ["distilbert"], "datasets": [dataset], "editors": []}]}
    )
    assert project.run_here().steps() == ["alternatives", "back_translation", "database", "evaluate"]
    [translated] = project.results.glob("translations/*")
    assert {text for fact in read_facts(translated).values() for text in fact.paraphrases} <= {"flute", "drum"}
    assert all(fact.paraphrases for fact in read_facts(translated).values())


def test_snakemake_has_a_rule_for_every_step_that_waits_for_its_inputs(project):
    dataset = {"path": "fever.jsonl", "first": 4, "back_translation": ["t5", "t5"]}
    sequential = FEVER | {"name": "sequential", "protocol": "sequential"}
    project.configure({"experiments": [FEVER | {"datasets": [dataset]}, sequential]})
    drawn, planned = project.dependencies()
    assert drawn == planned
    assert {"fine_tune", "back_translation", "alternatives", "train", "edit"} <= {before for before, _ in drawn}


def test_a_moved_and_cleaned_folder_still_answers_and_exports(project):
    project.call("clean", "--yes")
    run = project.manifest("ft", "zsre")
    [(prompt, text)] = project.sql("SELECT prompt, text FROM answers WHERE run_id = ? LIMIT 1", run.run_id)
    assert text in project.call("ask", run.run_id, prompt)
    project.call("export", run.run_id, "out")
    exported = AutoModelForSeq2SeqLM.from_pretrained(project.folder / "out").state_dict()
    ours = project.edited_model("ft", None, "zsre").network.cpu().state_dict()
    assert all(exported[name].equal(ours[name]) for name in ours)
    assert plan(project, FEVER, ZSRE).jobs == []


def test_a_users_table_corrects_a_classifier_and_gives_an_adapter(project):
    project.write_facts([("Tin is mined in Lusk", "supports"), ("Mira Holt plays the drum", "Refutes")])
    project.configure(
        {"experiments": [{"name": "own", "models": ["distilbert"], "datasets": ["facts.csv"], "editors": [FT]}]}
    )
    project.run_here()
    assert query(project.results, "SELECT efficacy FROM leaderboard WHERE (experiment, editor) = ('own', 'ft')")[1] == [
        (100,)
    ]
    project.call("export", project.manifest("ft", "own").run_id, "adapter", "--lora")
    base = AutoModelForSequenceClassification.from_pretrained(project.folder / "distilbert")
    edited = project.edited_model("ft", None, "own")
    tokens = torch.tensor([edited.tokens.prompt("Tin is mined in Lusk")])
    adapted = PeftModel.from_pretrained(base, project.folder / "adapter")
    torch.testing.assert_close(adapted(tokens).logits, edited.network.cpu()(tokens).logits, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"editors": ["dipedit"]},
            "dipedit cannot edit this classifier. Choose from ft, ft-l, locft, lora, mend, knowledge-editor",
        ),
        (ZSRE | {"editors": [{"name": "serac", "train": "zsre.json"}]}, "serac cannot edit this encoder-decoder"),
        ({"editors": [FT | {"loss": "last_position"}]}, "last_position is for decoders"),
        ({"editors": ["mend"]}, "mend has to be trained"),
        ({"evaluations": ["perplexity"]}, "perplexity cannot measure the classifier"),
        ({"fine_tune": None}, "encoder has no head"),
        ({"models": ["base"]}, "base is a decoder"),
        ({"models": ["base"], "datasets": ["facts.csv"]}, "fine_tune is for classifiers"),
        (
            {"datasets": ["facts.csv"]},
            "line 2 ('The Velmar Bridge is made of'): 'copper' is none of the classifier's labels",
        ),
        (
            {"datasets": [{"path": "fever.jsonl", "back_translation": ["t5", "base"], "first": 4}]},
            "base is no encoder-decoder",
        ),
        ({"datasets": ["fever.jsonl"]}, "every training fact in fever.jsonl is among those under test"),
    ],
)
def test_what_cannot_work_is_refused_while_planning(project, changes, message):
    with pytest.raises(FactflowError, match=re.escape(message)):
        plan(project, FEVER | changes)
