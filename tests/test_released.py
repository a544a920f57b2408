"""Results folders as releases wrote them. These archives are never made again: a new format adds its own."""

import tarfile
from contextlib import chdir
from pathlib import Path

import pytest
from project import Project

from factflow.export.stored_run import StoredRun
from factflow.results.database import gather
from factflow.results.manifest import stored_runs
from factflow.storage.store import FORMAT

ARCHIVES = sorted((Path(__file__).parent / "released").glob("*.tar.xz"))
FIGURES = "SELECT editor, edits, efficacy, specificity, free_generation, perplexity FROM leaderboard ORDER BY ALL"


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name)
def released(request, tmp_path):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    return Project(tmp_path)


def test_the_present_format_has_an_archive():
    assert any(path.name.startswith(f"format-{FORMAT}-") for path in ARCHIVES)


def test_every_run_gives_the_log_probabilities_that_it_stored(released):
    runs = stored_runs(released.results)
    assert len(runs) >= 4
    for run in runs:
        for edits in run.records:
            with chdir(released.folder):
                opened = StoredRun.of(released.results, run, edits, None if run.model.is_artifact else "base", "cpu")
            opened.apply()
            query = "SELECT prompt, target, logprob FROM probes WHERE run_id = ? AND edits = ?"
            rows = released.sql(query, run.run_id, edits)
            scores = opened.model.score([opened.model.tokens.example(prompt, target, "") for prompt, target, _ in rows])
            assert [each.logprob for each in scores] == pytest.approx([row[2] for row in rows], abs=1e-2) != []


def test_the_database_opens_and_is_built_again_with_the_same_figures(released):
    assert "dipedit" in released.call("sql", FIGURES)
    before = released.sql(FIGURES)
    gather(released.results, {}, [])
    assert released.sql(FIGURES) == [pytest.approx(row) for row in before]


def test_its_runs_can_be_exported_and_survive_a_clean(released):
    released.call("clean", "--yes")
    released.call("export", "dipedit", "out", "--base", "base")
    assert (released.folder / "out/model.safetensors").exists()
    assert all((released.results / file).exists() for run in stored_runs(released.results) for file in run.files())
