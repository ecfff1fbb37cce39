"""Pydantic's errors, as refusals that name the field."""

from typing import TypeVar

from pydantic import BaseModel, ValidationError

from drystream.core.messages import Json
from drystream.errors import RequestError, field_path, refuse, show
from drystream.gateway.http.json_values import ValueBudget

Body = TypeVar("Body", bound=BaseModel)


def validate_body(
    value: Json, schema: type[Body], budget: ValueBudget | None = None
) -> Body:
    try:
        return schema.model_validate(value, context=budget)
    except ValidationError as error:
        raise refusal_of(error) from None


def refusal_of(error: ValidationError, *location: str) -> RequestError:
    """`location` is where the value lies that was validated."""
    problem = error.errors(include_url=False)[0]
    cause = problem["msg"].removeprefix("Value error, ")
    if problem["type"] not in ("missing", "value_error"):
        cause += f", not {show(problem['input'])}"
    return refuse(field_path([*location, *problem["loc"]]), cause)
