"""llama.cpp's routes between text and tokens."""

import asyncio
from collections.abc import Iterable
from functools import cache

from fastapi import APIRouter
from pydantic import Field
from pydantic_core import to_json
from starlette.requests import Request as HttpRequest
from starlette.responses import Response

from drystream.errors import refuse
from drystream.gateway.body import read_body
from drystream.gateway.dialects.fields import Fields
from drystream.gateway.dialects.openai_chat import ChatRequest
from drystream.gateway.dialects.openapi import takes
from drystream.gateway.dialects.wire import json_response, service_of

router = APIRouter(tags=["llama.cpp"])


class TokenizeRequest(Fields):
    content: str = ""
    add_special: bool = False
    parse_special: bool = True
    with_pieces: bool = False


class DetokenizeRequest(Fields):
    tokens: list[int] = Field([], fail_fast=True)


@router.post("/tokenize", openapi_extra=takes(TokenizeRequest))
async def tokenize(request: HttpRequest) -> Response:
    service = service_of(request)
    body = await read_body(request, TokenizeRequest, service.config)
    tokens = await service.ask("tokenize", body.content, body.add_special, body.parse_special)
    if not body.with_pieces:
        return json_response({"tokens": tokens.tolist()})
    pieces = (await service.spelling()).as_data
    return Response(await asyncio.to_thread(_with_pieces, tokens, pieces), media_type="application/json")


def _with_pieces(tokens: Iterable[int], pieces: list[bytes]) -> bytes:
    @cache
    def entry(token: int) -> bytes:
        text = pieces[token].decode(errors="ignore")
        return to_json({"id": token, "piece": text if text.encode() == pieces[token] else list(pieces[token])})

    return b'{"tokens":[%b]}' % b",".join([entry(token) for token in tokens])


@router.post("/detokenize", openapi_extra=takes(DetokenizeRequest))
async def detokenize(request: HttpRequest) -> Response:
    service = service_of(request)
    body = await read_body(request, DetokenizeRequest, service.config)
    pieces = (await service.spelling()).as_data
    return json_response(
        {"content": await asyncio.to_thread(_spell, body.tokens, pieces, service.config.max_body_bytes)}
    )


def _spell(tokens: list[int], pieces: list[bytes], max_bytes: int) -> str:
    text = bytearray()
    for token in tokens:
        if not 0 <= token < len(pieces):
            raise refuse("tokens", f"token ID {token} is outside the vocabulary (0 to {len(pieces) - 1})")
        text += pieces[token]
        if len(text) > max_bytes:
            raise refuse("tokens", f"their text is over the limit of {max_bytes} bytes (max_body_bytes)")
    return text.decode(errors="replace")


@router.post("/apply-template", openapi_extra=takes(ChatRequest))
async def apply_template(request: HttpRequest) -> Response:
    service = service_of(request)
    body = await read_body(request, ChatRequest, service.config)
    return json_response({"prompt": await service.ask("apply_template", body.to_chat())})
