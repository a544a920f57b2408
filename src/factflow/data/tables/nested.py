"""The nested records of chat files and of other toolkits, as a table's flat ones."""

from typing import Any

PROBE_KEYS = (("loc", "loc_ans"), ("prompt", "ground_truth"))  # QAEdit's and EasyEdit's


def flattened(record: dict[str, Any]) -> dict[str, Any] | ValueError:
    """What has no column keeps a key such as `messages.system`, so that it is reported as not used."""
    flat: dict[str, Any] = {}
    for key, value in record.items():
        match key, value:
            case _, str() | None:
                flat[key] = value
            case _, {"str": text, **rest}:  # a target in MEMIT's requests
                flat |= {key: text} | _under(key, rest)
            case "messages", [{"role": _}, *_] if "prompt" not in record and "question" not in record:
                if isinstance(turns := _turns(key, value), ValueError):
                    return turns
                if "user" not in turns or "assistant" not in turns:
                    return ValueError("messages: it needs a turn of the user and one of the assistant. Add the other")
                flat |= {"prompt": turns.pop("user"), "completion": turns.pop("assistant")} | _under(key, turns)
            case "prompt" | "completion", [{"role": _}, *_]:
                if isinstance(turns := _turns(key, value), ValueError):
                    return turns
                flat |= {key: turns.pop("user" if key == "prompt" else "assistant", None)} | _under(key, turns)
            case "locality", list() if (probes := _probes(value)) is not None:
                flat |= probes
            case _:
                flat[key] = value
    return flat


def _turns(key: str, messages: list[Any]) -> dict[str, Any] | ValueError:
    """Each role's text, and any other keys of the turns."""
    found: dict[Any, Any] = {}
    for message in messages:
        match message:
            case {"role": str(role), "content": [{"text": text}] | text, **rest} if role.lower() not in found:
                found |= {role.lower(): text} | rest
            case _:
                return ValueError(
                    f"{key}: a fact is one question and its answer, each with a role and a content. "
                    "Give each exchange a record of its own"
                )
    return found


def _probes(tests: list[Any]) -> dict[str, Any] | None:
    """As a pair of columns, numbered so as to leave the record's own in place. None if they are no such probes."""
    for prompt, answer in PROBE_KEYS:
        if all(isinstance(test, dict) and prompt in test and not isinstance(test.get(answer), list) for test in tests):
            rest = {key: value for test in tests for key, value in test.items() if key not in (prompt, answer)}
            columns = {"keep_prompt_0": prompt, "keep_answer_0": answer}
            return {name: [test.get(key) for test in tests] for name, key in columns.items()} | _under("locality", rest)
    return None


def _under(parent: str, values: dict[Any, Any]) -> dict[str, Any]:
    return {f"{parent}.{key}": value for key, value in values.items()}
