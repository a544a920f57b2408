"""Check a file's JSON records against a shape, and report all that are wrong together."""

from collections.abc import Callable, Iterable
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError, ValidationInfo, model_validator

from factflow.common.errors import FactflowError
from factflow.data.cases import Probe
from factflow.data.dataset import listed, not_used

Text = Annotated[str, StringConstraints(min_length=1)]
Id = Annotated[int, Field(ge=0, lt=2**63)]
ORIGIN = "row_origin"  # the key under which a record that was a row of a table says where it stood


class Record(BaseModel):
    model_config = ConfigDict(str_strip_whitespace=True, coerce_numbers_to_str=True, extra="allow")

    @model_validator(mode="after")
    def _note_other_keys(self, info: ValidationInfo) -> Self:
        if info.context is not None and self.model_extra:
            info.context.update(dict.fromkeys(self.model_extra))
        return self


class OneHop(Record):
    """The question that Yao et al. (2023) add to zsRE and CounterFact. Its answer follows from the new fact."""

    question: Text = Field(alias="New Question")
    answer: Text = Field(alias="New Answer")

    def probe(self) -> Probe:
        return Probe("portability", self.question, self.answer, category="portability")


def convert_all[R: Record, T](
    source: object, records: Iterable[Any], shape: type[R], convert: Callable[[int, R], T | None], skip: int = 0
) -> tuple[list[T], list[str]]:
    """What `convert` makes of them, and a notice of the keys that the shape does not have.

    `convert` gets each record with its index. It returns None to leave one out, and may raise ValueError.
    """
    found, problems, other_keys = [], [], dict[str, None]()
    counted = " (counted from 0)"
    for index, record in enumerate(records):
        origin = f"record {index}"
        if isinstance(record, dict) and ORIGIN in record:
            origin, counted = record[ORIGIN], ""
        try:
            if index >= skip and (converted := convert(index, shape.model_validate(record, context=other_keys))):
                found.append(converted)
        except ValidationError as error:
            for each in error.errors():
                where = ", ".join(filter(None, [origin, ".".join(map(str, each["loc"]))]))
                problems.append(f"{where}: {each['msg'].removeprefix('Value error, ')}.")
        except ValueError as error:
            problems.append(f"{origin}: {error}.")
    if problems:
        raise FactflowError(f"{source} has records to mend or remove{counted}:{listed(problems)}")
    return found, not_used("keys", other_keys)
