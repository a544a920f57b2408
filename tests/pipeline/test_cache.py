"""Only what a change invalidates runs again, and nothing stale is served. Each test starts from one finished run."""

import os
import shutil
import subprocess
import sys

import golden
import pytest
import tiny
from project import CHECKOUT, DIPEDIT, MEMIT, Project, copy_checkout, same_weights

BOTH = ("DipEdit", "Memit")


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    project = Project.new(tmp_path_factory.mktemp("finished"))
    assert project.run().edited() == [(name, *span) for name in BOTH for span in ((0, 6), (6, 7))]
    return project


@pytest.fixture
def source(project, tmp_path):
    """The project runs from a copy of the package, which a test may change."""
    project.environment["PYTHONPATH"] = str(copy_checkout(tmp_path / "checkout") / "src")
    return tmp_path / "checkout" / "src" / "factflow"


def replace_in(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def assert_nothing_to_do(project):
    outcome = project.run()
    assert outcome.jobs == []
    assert "Nothing to be done" in outcome.output
    assert "generalization" in outcome.output  # the leaderboard is printed all the same


def test_a_second_run_does_nothing(finished):
    assert_nothing_to_do(finished)


def test_losing_snakemakes_own_records_reruns_nothing(project):
    shutil.rmtree(project.folder / ".snakemake")
    assert_nothing_to_do(project)


@pytest.mark.slow
def test_moving_the_results_reruns_nothing(project):
    expected = project.records("memit", 7)
    project.results = project.results.rename(project.folder / "moved [here] x=1")
    project.configure()
    assert_nothing_to_do(project)
    assert project.records("memit", 7) == expected
    (project.results / "results.duckdb").unlink()
    assert project.run().steps() == ["database"]
    assert project.records("memit", 7) == expected


def test_words_and_other_editors_rerun_nothing_and_the_report_only_itself(project, source):
    replace_in(source / "editors/parts/search.py", '"""The papers', '# A remark.\n"""Another search')
    replace_in(source / "editors/parts/solver.py", "has no finite solution", "cannot be solved")
    replace_in(source / "common/errors.py", "Did you mean", "Perhaps")
    replace_in(source / "editors/holdfast.py", "RIDGE = 0.01", "RIDGE = 0.02")
    replace_in(source.parents[1] / "rules/editing.smk", "rule edit:", "# A remark.\nrule edit:")
    replace_in(project.folder / "config.yaml", "precision", "# A remark.\nprecision")
    assert_nothing_to_do(project)
    replace_in(source.parents[1] / "workflow/report/page.html", "</title>", " anew</title>")
    assert project.run().steps() == ["database"]
    assert "anew</title>" in (project.results / "report.html").read_text()


def test_a_change_to_shared_arithmetic_fails_a_test(source, tmp_path):
    replace_in(source / "models/products.py", "return _Product.apply(inputs,", "return _Product.apply(1.001 * inputs,")
    paths = {"PYTHONPATH": f"{source.parent}:{CHECKOUT / 'tests/support'}"}
    program = "import golden; print(golden.shared_code()['code'])"
    changed = subprocess.check_output([sys.executable, "-c", program], env=os.environ | paths, text=True)
    assert changed.strip() != golden.shared_code()["code"]


def test_renaming_the_model_computes_nothing(project):
    (project.folder / "base").rename(project.folder / "llama-notes")
    project.configure(models=["llama-notes"])
    assert project.run_here().steps() == ["database"]
    assert project.sql("SELECT DISTINCT model FROM leaderboard") == [("llama-notes",)]


def test_a_changed_setting_reruns_that_editor_and_changing_back_reruns_none(project):
    before = project.sql("FROM leaderboard")
    project.configure(editors=[MEMIT | {"covariance_weight": 20}, DIPEDIT])
    outcome = project.run_here()
    assert outcome.steps() == ["database", "edit", "edit", "evaluate"]
    assert outcome.edited() == [("Memit", 0, 6), ("Memit", 6, 7)]
    weights = "SELECT settings->>'covariance_weight' FROM runs {} WHERE method = 'memit' ORDER BY 1"
    assert project.sql(weights.format("JOIN leaderboard USING (run_id)")) == [("20.0",)]

    project.configure()
    assert project.run_here().steps() == ["database"]
    assert project.sql("FROM leaderboard") == [pytest.approx(row) for row in before]  # SQL sums in any order
    assert project.sql(weights.format("")) == [("10.0",), ("20.0",)]


def test_a_change_to_one_editors_code_reruns_that_editor(project, source):
    before = project.records("memit", 7)
    replace_in(source / "editors/memit.py", "inverse, settings.protect", "inverse, True")
    outcome = project.run()
    assert outcome.steps() == ["database", "edit", "edit", "evaluate"]
    assert outcome.edited() == [("Memit", 0, 6), ("Memit", 6, 7)]
    assert project.records("memit", 7) != before


def test_an_added_evaluation_reruns_no_editing(project):
    project.configure(evaluations=["recall", "perplexity"])
    assert project.run_here().evaluated() == ["perplexity"] * 3
    assert project.sql("SELECT count(perplexity) FROM leaderboard") == [(3,)]
    project.configure(evaluations=["recall", "perplexity", "answers", "temperature"])
    outcome = project.run_here()
    assert outcome.steps() == ["database", "evaluate", "evaluate", "evaluate"]  # each loads its model once
    assert outcome.evaluated() == ["answers"] * 3 + ["temperature"] * 3


def test_a_changed_paraphrase_is_evaluated_and_not_edited(project):
    replace_in(project.folder / "facts.csv", "People dig Tin in", "Tin comes from")
    assert project.run_here().steps() == ["database", "evaluate", "evaluate", "evaluate"]
    assert "Tin comes from" in [prompt for prompt, *_ in project.records("dipedit", 7)]


def test_more_facts_edit_only_those_and_the_short_round(project):
    project.write_facts(tiny.ROWS)
    project.configure(edits=8, editors=[DIPEDIT])
    assert project.run_here().edited() == [("DipEdit", 6, 8)]
    project.configure(editors=[DIPEDIT])
    assert project.run_here().edited() == [("DipEdit", 6, 9)]
    assert project.sql("SELECT edits FROM rounds JOIN experiments USING (run_id)") == [(3,), (6,), (9,)]


def test_a_changed_row_reruns_from_its_segment(project):
    project.write_facts([*tiny.ROWS[:6], ("Captain Ferro was born in", "Dorland", *tiny.ROWS[6][2:])])
    assert project.run_here().edited() == [(name, 6, 7) for name in BOTH]
    assert ("Captain Ferro was born in", "Dorland") in [record[:2] for record in project.records("memit", 7)]


def rewrite_keeping_size_and_time(path, content):
    before = path.stat()
    assert len(content) == before.st_size
    path.write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_a_changed_corpus_is_never_served_stale(project):
    project.configure(editors=[MEMIT])
    project.run_here()
    before, corpus = project.records("memit", 7), project.folder / "corpus.txt"
    rewrite_keeping_size_and_time(corpus, corpus.read_bytes().replace(b"Lusk", b"Senn"))
    assert project.run_here().steps() == ["corpus", "covariance", "database", "edit", "edit", "evaluate"]
    assert project.records("memit", 7) != before


def test_changed_weights_are_never_served_stale(project, tmp_path):
    project.configure(editors=[MEMIT])
    project.run_here()
    before = {editor: project.records(editor, 7) for editor in ("unedited", "memit")}
    other = tiny.save_model(tmp_path / "other", seed=1) / "model.safetensors"
    rewrite_keeping_size_and_time(project.folder / "base/model.safetensors", other.read_bytes())
    assert "covariance" in project.run_here().steps()
    assert all(project.records(editor, 7) != records for editor, records in before.items())


def test_several_segments_in_a_fresh_folder_give_the_same_weights_and_records(finished, tmp_path):
    cut = Project.new(tmp_path)
    cut.configure(evaluate_at=[3, 6])
    assert cut.run_here().edited() == [(name, *span) for name in BOTH for span in ((0, 3), (3, 6), (6, 7))]
    whole = finished.copy(tmp_path / "whole")
    whole.configure(evaluate_at=[6])
    assert whole.run_here().edited() == []
    for editor in ("memit", "dipedit"):
        assert len(whole.manifest(editor).segments[6]) == 1
        assert cut.records(editor, 6) == whole.records(editor, 6)
        assert all(same_weights(cut.edited_model(editor, n), whole.edited_model(editor, n)) for n in (6, 7))


@pytest.mark.slow
def test_a_deleted_segment_is_made_again(project):
    segment = project.results / project.manifest("dipedit").segments[7][0]
    before = project.records("dipedit", 7)
    segment.unlink()
    assert project.run().steps() == ["database", "edit"]
    assert segment.exists()
    assert project.records("dipedit", 7) == before
