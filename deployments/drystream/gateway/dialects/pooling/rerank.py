"""Reranking, in the form that Cohere, Jina and vLLM share."""

import secrets
from typing import Annotated

from fastapi import APIRouter
from pydantic import BeforeValidator, Field
from starlette.requests import Request as HttpRequest
from starlette.responses import Response

from drystream.core.messages import Json, PoolingRequest
from drystream.core.sampling import Count
from drystream.gateway.dialects.common.openapi import shapes
from drystream.gateway.dialects.common.wire import json_response
from drystream.gateway.dialects.fields.base import Fields
from drystream.gateway.dialects.pooling.fields import PoolingFields, pool
from drystream.gateway.dialects.pooling.shapes import Ranking
from drystream.gateway.http.body import read_body

router = APIRouter(tags=["Rerank"])


class Document(Fields):
    text: str


def _as_document(sent: object) -> object:
    return {"text": sent} if isinstance(sent, str) else sent


_Document = Annotated[
    Document, BeforeValidator(_as_document, json_schema_input_type=str | Document)
]


class RerankRequest(PoolingFields):
    query: str
    documents: list[_Document] = Field(min_length=1, fail_fast=True)
    top_n: Count = Field(0, description="Returns only the best; 0 is all.")
    return_documents: bool = True
    max_tokens_per_query: Count = Field(0, description="Cuts it; 0 does not.")
    max_tokens_per_doc: Count = Field(0, description="Cuts each one; 0 does not.")

    def to_request(self) -> PoolingRequest:
        return self._request(
            inputs=[document.text for document in self.documents],
            source_field="documents",
            query=self.query,
            most_query_tokens=self.max_tokens_per_query or None,
            most_document_tokens=self.max_tokens_per_doc or None,
        )


@router.post("/rerank", **shapes(RerankRequest, Ranking))
async def rerank(request: HttpRequest) -> Response:
    body = await read_body(request, RerankRequest)
    vectors, members = await pool(request, body)
    scores = vectors[:, 0].tolist()
    best_first = sorted(range(len(scores)), key=lambda index: -scores[index])
    results = []
    for index in best_first[: body.top_n or None]:
        result: Json = {"index": index, "relevance_score": scores[index]}
        if body.return_documents:
            result["document"] = {"text": body.documents[index].text}
        results.append(result)
    reply = {"id": f"rerank-{secrets.token_hex(12)}", "results": results}
    return json_response(reply | members)
