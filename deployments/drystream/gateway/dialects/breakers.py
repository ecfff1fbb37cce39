"""Our own route, which tells what sequence breakers match."""

from typing import Annotated

from fastapi import APIRouter
from pydantic import BaseModel
from starlette.requests import Request as HttpRequest
from starlette.responses import Response

from drystream.gateway.dialects.common.openapi import shapes
from drystream.gateway.dialects.common.shapes import Warned
from drystream.gateway.dialects.common.wire import (
    ask_in_turn,
    json_response,
    warnings_about,
)
from drystream.gateway.dialects.fields.generation import GenerationFields
from drystream.gateway.dialects.fields.unread import BodyFields
from drystream.gateway.dialects.llama.shapes import TokenPiece
from drystream.gateway.http.body import read_body

router = APIRouter(tags=["drystream"])

_AS_WHEN_GENERATING = GenerationFields.model_fields["dry_sequence_breakers"]


class BreakersRequest(BodyFields):
    dry_sequence_breakers: Annotated[list[int | str] | None, _AS_WHEN_GENERATING] = None


class BreakerMatches(BaseModel):
    breaker: int | str
    token_count: int
    tokens: list[TokenPiece]
    sequence_count: int
    sequences: list[list[TokenPiece]]


class BreakersReply(Warned):
    breakers: list[BreakerMatches]


@router.post("/breakers", **shapes(BreakersRequest, BreakersReply))
async def breakers(request: HttpRequest) -> Response:
    body = await read_body(request, BreakersRequest)
    matches = await ask_in_turn(request, "match_breakers", body.dry_sequence_breakers)
    return json_response({"breakers": matches} | warnings_about(request, body))
