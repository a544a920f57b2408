"""The names that a config can use, and the code behind each. No step imports this, so a new entry reruns nothing."""

EDITORS = {
    "memit": "factflow.editors.memit:Memit",
    "alphaedit": "factflow.editors.alphaedit:AlphaEdit",
    "dipedit": "factflow.editors.dipedit:DipEdit",
}

EVALUATIONS = {
    "recall": "factflow.evaluation.recall",
    "perplexity": "factflow.evaluation.perplexity",
    "answers": "factflow.evaluation.answers",
    "text": "factflow.evaluation.text",
    "abilities": "factflow.evaluation.abilities",
    "temperature": "factflow.evaluation.temperature",
}

UNEDITED = "unedited"


def module_of(editor: str) -> str:
    return EDITORS[editor].partition(":")[0]
