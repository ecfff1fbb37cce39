"""OpenAI's embeddings."""

import base64
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from fastapi import APIRouter
from pydantic import Field, PlainValidator
from pydantic_core import to_json
from starlette.requests import Request as HttpRequest
from starlette.responses import Response

from drystream.core.messages import Json, PoolingRequest, Vectors
from drystream.core.sampling import Positive
from drystream.errors import show
from drystream.gateway.dialects.common.openapi import shapes
from drystream.gateway.dialects.fields.base import Lack
from drystream.gateway.dialects.pooling.fields import PoolingFields, pool
from drystream.gateway.dialects.pooling.shapes import EmbeddingList
from drystream.gateway.http.body import read_body
from drystream.gateway.http.large_reply import LargeJsonReply

router = APIRouter(tags=["OpenAI"])

_NUMBERS_IN_A_PART = 2**15
Inputs = list[str | list[int]]


def _is_token_list(sent: object) -> bool:
    return isinstance(sent, list) and set(map(type, sent)) == {int}


def _read_inputs(sent: Any) -> Inputs:
    if isinstance(sent, str) or _is_token_list(sent):
        return [sent]
    if not sent or not isinstance(sent, list):
        raise ValueError(f"{show(sent)} is not a text, token IDs or a list of those")
    for each in sent:
        if not (isinstance(each, str) or _is_token_list(each)):
            raise ValueError(f"{show(each)} is neither a text nor a list of token IDs")
    return sent


class EmbeddingRequest(PoolingFields):
    lacking = {
        "embed_dtype": Lack(("float32",)),
        "endianness": Lack(("native", "little")),
    }

    input: Annotated[
        Inputs,
        PlainValidator(
            _read_inputs,
            json_schema_input_type=str | list[int] | list[str] | list[list[int]],
        ),
    ]
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: Positive | None = Field(None, description="Keeps only the first ones.")
    add_special_tokens: bool = Field(True, description="Token IDs never get any.")

    def to_request(self) -> PoolingRequest:
        return self._request(
            inputs=self.input,
            source_field="input",
            dimensions=self.dimensions,
            add_special_tokens=self.add_special_tokens,
        )


@router.post("/embeddings", **shapes(EmbeddingRequest, EmbeddingList))
async def embeddings(request: HttpRequest) -> Response:
    body = await read_body(request, EmbeddingRequest)
    vectors, members = await pool(request, body)
    parts = _reply_in_parts(vectors, body.encoding_format, members)
    if vectors.size <= _NUMBERS_IN_A_PART:
        return Response(b"".join(parts), media_type="application/json")
    return LargeJsonReply(parts)


def _reply_in_parts(vectors: Vectors, encoding: str, members: Json) -> Iterator[bytes]:
    yield b'{"object":"list","data":['
    step = max(_NUMBERS_IN_A_PART // vectors.shape[1], 1)
    for start in range(0, len(vectors), step):
        entries = [
            {"object": "embedding", "index": index, "embedding": _write(row, encoding)}
            for index, row in enumerate(vectors[start : start + step], start)
        ]
        yield b"," * bool(start) + to_json(entries)[1:-1]
    yield b"]," + to_json(members).removeprefix(b"{")


def _write(vector: Vectors, encoding: str) -> object:
    if encoding == "base64":
        return base64.b64encode(vector.astype("<f4").tobytes()).decode()
    return vector.tolist()
