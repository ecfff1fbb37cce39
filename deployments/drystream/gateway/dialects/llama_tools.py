"""llama.cpp's routes between text and tokens."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial

from fastapi import APIRouter
from pydantic import Field, SkipValidation
from pydantic_core import to_json
from starlette.requests import Request as HttpRequest
from starlette.responses import Response

from drystream.errors import refuse
from drystream.gateway.body import read_body
from drystream.gateway.dialects.fields import ModelFields
from drystream.gateway.dialects.openai_chat import ChatRequest
from drystream.gateway.dialects.openapi import takes
from drystream.gateway.dialects.wire import ask_in_turn, json_response
from drystream.gateway.large_reply import LargeJsonReply
from drystream.gateway.visit import visit_of
from drystream.messages import Json

router = APIRouter(tags=["llama.cpp"])

_TOKENS_IN_A_PART = 2**13


class TokenizeRequest(ModelFields):
    content: str = ""
    add_special: bool = False
    parse_special: bool = True
    with_pieces: bool = False
    prompt: SkipValidation[str] = Field("", description="vLLM's name for content.")

    @classmethod
    def _normalise(cls, body: Json) -> Json:
        if "content" in body or not isinstance(body.get("prompt"), str):
            return body
        return {
            "content": body["prompt"],
            "add_special": body.get("add_special_tokens") is True,
        } | body


class DetokenizeRequest(ModelFields):
    tokens: list[int] = Field([], fail_fast=True)


@router.post("/tokenize", openapi_extra=takes(TokenizeRequest))
async def tokenize(request: HttpRequest) -> Response:
    body = await read_body(request, TokenizeRequest)
    tokens = await ask_in_turn(
        request, "tokenize", body.content, body.add_special, body.parse_special
    )
    entry: Callable[[int], bytes] = to_json
    if body.with_pieces:
        entry = partial(
            _with_piece, (await visit_of(request).service.token_bytes()).in_arguments
        )
    parts = _token_list(tokens, cache(entry))
    if len(tokens) <= _TOKENS_IN_A_PART:
        return Response(b"".join(parts), media_type="application/json")
    return LargeJsonReply(parts)


def _with_piece(pieces: list[bytes], token: int) -> bytes:
    text = pieces[token].decode(errors="ignore")
    return to_json(
        {
            "id": token,
            "piece": text if text.encode() == pieces[token] else list(pieces[token]),
        }
    )


def _token_list(
    tokens: Sequence[int], entry: Callable[[int], bytes]
) -> Iterator[bytes]:
    yield b'{"tokens":['
    for start in range(0, len(tokens), _TOKENS_IN_A_PART):
        entries = b",".join(map(entry, tokens[start : start + _TOKENS_IN_A_PART]))
        yield b"," + entries if start else entries
    yield b"]}"


@router.post("/detokenize", openapi_extra=takes(DetokenizeRequest))
async def detokenize(request: HttpRequest) -> Response:
    body = await read_body(request, DetokenizeRequest)
    service = visit_of(request).service
    pieces = (await service.token_bytes()).in_arguments
    return json_response(
        {
            "content": await asyncio.to_thread(
                _spell, body.tokens, pieces, service.config.max_body_bytes
            )
        }
    )


def _spell(tokens: list[int], pieces: list[bytes], max_bytes: int) -> str:
    text = bytearray()
    for token in tokens:
        if not 0 <= token < len(pieces):
            raise refuse(
                "tokens",
                f"token ID {token} is outside the vocabulary (0 to {len(pieces) - 1})",
            )
        text += pieces[token]
        if len(text) > max_bytes:
            raise refuse(
                "tokens",
                f"their text is over the limit of {max_bytes} bytes (max_body_bytes)",
            )
    return text.decode(errors="replace")


@router.post("/apply-template", openapi_extra=takes(ChatRequest))
async def apply_template(request: HttpRequest) -> Response:
    body = await read_body(request, ChatRequest)
    return json_response(
        {"prompt": await ask_in_turn(request, "apply_template", body.to_chat())}
    )
