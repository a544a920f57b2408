"""Each editor on GPT-2, against the log-probabilities that its reference code gave."""

import json
from pathlib import Path

import gpt2
import pytest
import yaml

from factflow.data.cases import Request

GIVEN = yaml.safe_load(Path(__file__).with_name("cases.yaml").read_text())
FIGURES = json.loads(Path(__file__).with_name("figures.json").read_text())
PAIRS = [("prompt", "new"), ("prompt", "old"), ("paraphrase", "new"), ("neighbor", "old")]
CASES = [
    pytest.param(name, case, id=name, marks=[pytest.mark.slow] if case.get("slow") else [])
    for name, case in GIVEN["cases"].items()
]


def logprobs(model):
    pairs = [(fact[prompt], fact[answer]) for fact in GIVEN["facts"] for prompt, answer in PAIRS]
    return [score.logprob for score in model.score([model.tokens.example(*pair, pair) for pair in pairs])]


@pytest.mark.parametrize(("name", "case"), CASES)
def test_an_editor_gives_the_references_log_probabilities(name, case):
    requests = [Request.of(fact["prompt"], fact["new"], fact["subject"]) for fact in GIVEN["facts"]]
    editor = gpt2.build(case["editor"], case["settings"], scatter=case.get("scatter", 0), text=case.get("text"))
    for numbers in case.get("rounds", [[0, 1], [2, 3]]):
        editor.edit([requests[number] for number in numbers])
    assert FIGURES[name] != pytest.approx(FIGURES["unedited"], abs=1)
    assert logprobs(editor.model) == pytest.approx(FIGURES[name], abs=case.get("tolerance", 0.01))
