"""A benchmark whose cases have several requests, added as any other would be."""

import json
from types import SimpleNamespace

import pytest
import tiny
from project import Project

from factflow.data.benchmarks.catalogue import BENCHMARKS
from factflow.data.cases import Case, Probe
from factflow.data.dataset import Dataset


def read(path, records, selection):
    cases = []
    for number, record in enumerate(records):
        first, *further = requests = [tiny.REQUESTS[int(row)] for row in record["hops"]]
        probes = tuple(Probe("edit", each.prompt, each.target) for each in requests)
        cases.append(Case(number, first, probes, further_requests=tuple(further)))
    return Dataset(cases, "exact_match", "agreement")


@pytest.mark.parametrize("protocol", ["sequential", "independent"])
def test_every_request_of_a_case_is_written_and_counts_in_its_address(tmp_path, monkeypatch, protocol):
    monkeypatch.setitem(
        BENCHMARKS, "hops", SimpleNamespace(ENDING=".json", recognises=lambda first: "hops" in first, read=read)
    )
    project = Project.new(tmp_path)
    project.configure(datasets=["hops.json"], editors=[{"name": "ft", "learning_rate": 0.02}], protocol=protocol)
    query = "SELECT {} FROM probes JOIN entries USING (run_id, edits) WHERE editor = ? ORDER BY position, probe"
    for last in (2, 3):
        (tmp_path / "hops.json").write_text(json.dumps([{"hops": [0]}, {"hops": [1, last]}]))
        assert project.run_here().edited() == [("FineTune", 0, 2)]
        before, after = (project.sql(query.format("logprob"), editor) for editor in ("unedited", "ft"))
        assert [new > old + 3 for (old,), (new,) in zip(before, after, strict=True)] == [True] * 3

    immediate = project.sql("SELECT logprob FROM immediate JOIN entries USING (run_id) ORDER BY position")
    assert [each for (each,) in immediate] == pytest.approx([after[0][0], after[1][0] + after[2][0]], abs=1e-3)
