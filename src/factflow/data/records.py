"""Check a file's JSON records against a shape, and report all that are wrong together."""

from collections.abc import Callable, Iterable
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError

from factflow.data.dataset import listed
from factflow.errors import FactflowError

Text = Annotated[str, StringConstraints(min_length=1)]
Id = Annotated[int, Field(ge=0, lt=2**63)]


class Record(BaseModel):
    model_config = ConfigDict(str_strip_whitespace=True, coerce_numbers_to_str=True)


R = TypeVar("R", bound=Record)
T = TypeVar("T")


def convert_all(
    source: object, records: Iterable[Any], shape: type[R], convert: Callable[[int, R], T | None], skip: int = 0
) -> list[T]:
    """`convert` gets each record with its index. It returns None to leave one out, and may raise ValueError."""
    found, problems = [], []
    for index, record in enumerate(records):
        try:
            if index >= skip and (converted := convert(index, shape.model_validate(record))):
                found.append(converted)
        except ValidationError as error:
            for each in error.errors():
                where = ", ".join(filter(None, [f"record {index}", ".".join(map(str, each["loc"]))]))
                problems.append(f"{where}: {each['msg'].removeprefix('Value error, ')}.")
        except ValueError as error:
            problems.append(f"record {index}: {error}.")
    if problems:
        raise FactflowError(f"{source} has records to mend or remove (counted from 0):{listed(problems)}")
    return found
