"""Check a config's keys and values, and say what is wrong in the user's terms."""

import re
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import Any

from pydantic import ValidationError

from factflow.common.errors import choices


def check_keys(given: Mapping[Any, Any], allowed: Collection[str], switches: Collection[str] = ()) -> None:
    """Only `switches` take true or false, which pydantic would otherwise read as 1 and 0."""
    for key, value in given.items():
        check_name("key", key, allowed)
        if isinstance(value, bool) and key not in switches:
            raise ValueError(f"'{key}' does not take true or false. Give a number, or text in quotes")


def check_name(kind: str, name: Any, allowed: Collection[str]) -> Any:
    if name not in allowed:
        raise ValueError(f"unknown {kind} '{name}'. {choices(name, allowed)}")
    return name


def check_distinct(kind: str, names: Iterable[Hashable], remedy: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"the {kind} '{name}' appears {count} times. {remedy}")


def problems(error: ValidationError) -> list[str]:
    lines = []
    for each in error.errors():
        where = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in each["loc"]).lstrip(".")
        given = repr(each["input"])[:80]
        match each["type"]:
            case "value_error":
                what = str(each["ctx"]["error"])
            case "missing":
                what = "this key is required"
            case "literal_error":
                what = f"{given} is not allowed. " + choices(
                    each["input"], re.findall("'(.*?)'", each["ctx"]["expected"])
                )
            case "list_type" | "tuple_type":
                what = f"should be a list, in square brackets, not {given}"
            case "model_type":
                what = f"should be keys with values, not {given}"
            case _:
                what = f"{each['msg'].removeprefix('Input ')}, not {given}"
        lines.append(f"{where}: {what.rstrip('.')}.".removeprefix(": "))
    return lines
