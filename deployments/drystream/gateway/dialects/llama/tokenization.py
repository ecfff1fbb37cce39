"""llama.cpp's routes between text and tokens."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial

from fastapi import APIRouter
from pydantic import Field
from pydantic_core import to_json
from starlette.requests import Request as HttpRequest
from starlette.responses import Response

from drystream.core.messages import Json
from drystream.errors import refuse
from drystream.gateway.dialects.common.openapi import shapes
from drystream.gateway.dialects.common.wire import (
    ask_about_chat,
    ask_in_turn,
    json_response,
    warnings_about,
)
from drystream.gateway.dialects.fields.unread import BodyFields
from drystream.gateway.dialects.llama.shapes import Detokenized, RenderedChat, Tokenized
from drystream.gateway.dialects.openai.chat import ChatRequest
from drystream.gateway.dialects.openai.messages import Message
from drystream.gateway.http.body import read_body
from drystream.gateway.http.large_reply import LargeJsonReply
from drystream.gateway.http.request_context import context_of
from drystream.gateway.output.warning import ReplyWarning, no_effect

router = APIRouter(tags=["llama.cpp"])

_TOKENS_IN_A_PART = 2**13


class TokenizeRequest(ChatRequest):
    """It has a text, or a chat with any of the fields of a chat completion."""

    synonyms = ChatRequest.synonyms | {
        "content": ("prompt",),
        "add_special_tokens": ("add_special",),
    }

    content: str = ""
    messages: list[Message] = Field([], fail_fast=True)
    add_special: bool = Field(False, description="A synonym of add_special_tokens.")
    parse_special: bool = Field(True, description="In a chat, they are always text.")
    with_pieces: bool = False

    @property
    def image_characters(self) -> int:
        return super().image_characters if self.messages else 0


class DetokenizeRequest(BodyFields):
    tokens: list[int] = Field([], fail_fast=True)


@router.post("/tokenize", **shapes(TokenizeRequest, Tokenized))
async def tokenize(request: HttpRequest) -> Response:
    body = await read_body(request, TokenizeRequest)
    if body.messages and body.content:
        raise refuse("messages", "it cannot be combined with a text")
    uncut = []
    if body.messages:
        tokens = await ask_about_chat(request, "tokenize_chat", body)
    else:
        options = (bool(body.add_special_tokens), body.parse_special)
        tokens = await ask_in_turn(request, "tokenize", body.content, *options)
        uncut = _not_truncated(body, "this route cuts only a chat")
    write_token: Callable[[int], bytes] = to_json
    if body.with_pieces:
        token_bytes = await context_of(request).service.token_bytes()
        write_token = partial(_token_with_piece, token_bytes.in_arguments)
    others = {"count": len(tokens)} | warnings_about(request, body, *uncut)
    parts = _tokens_json(tokens, cache(write_token), others)
    if len(tokens) <= _TOKENS_IN_A_PART:
        return Response(b"".join(parts), media_type="application/json")
    return LargeJsonReply(parts)


def _not_truncated(body: ChatRequest, reason: str) -> list[ReplyWarning]:
    if not body.truncate_prompt_tokens:
        return []
    return [no_effect("inert", "truncate_prompt_tokens", reason)]


def _token_with_piece(pieces: list[bytes], token: int) -> bytes:
    """A piece that is not valid UTF-8 is given as a list of bytes."""
    piece = pieces[token]
    text = piece.decode(errors="ignore")
    if text.encode() == piece:
        return to_json({"id": token, "piece": text})
    return to_json({"id": token, "piece": list(piece)})


def _tokens_json(
    tokens: Sequence[int], write_token: Callable[[int], bytes], others: Json
) -> Iterator[bytes]:
    """Yields the reply in parts, so that a large one is never held whole."""
    yield b'{"tokens":['
    separator = b""
    for start in range(0, len(tokens), _TOKENS_IN_A_PART):
        part = tokens[start : start + _TOKENS_IN_A_PART]
        yield separator + b",".join(map(write_token, part))
        separator = b","
    yield b"]," + to_json(others).removeprefix(b"{")


@router.post("/detokenize", **shapes(DetokenizeRequest, Detokenized))
async def detokenize(request: HttpRequest) -> Response:
    body = await read_body(request, DetokenizeRequest)
    service = context_of(request).service
    token_bytes = await service.token_bytes()
    text = await asyncio.to_thread(
        _text_of, body.tokens, token_bytes.in_arguments, service.config.max_body_bytes
    )
    return json_response(
        {"content": text, "prompt": text} | warnings_about(request, body)
    )


def _text_of(tokens: list[int], pieces: list[bytes], max_bytes: int) -> str:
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


@router.post("/apply-template", **shapes(ChatRequest, RenderedChat))
async def apply_template(request: HttpRequest) -> Response:
    body = await read_body(request, ChatRequest)
    prompt = await ask_about_chat(request, "apply_template", body)
    uncut = _not_truncated(body, "this route makes no tokens")
    return json_response({"prompt": prompt} | warnings_about(request, body, *uncut))
