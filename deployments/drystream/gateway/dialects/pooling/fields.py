"""What the requests to embed and to rerank share."""

from typing import Any, Literal

from pydantic import Field
from starlette.requests import Request as HttpRequest

from drystream.core.messages import Json, PoolingRequest, Vectors
from drystream.core.sampling import Integer, Priority
from drystream.gateway.dialects.common.wire import request_id_of, warnings_about
from drystream.gateway.dialects.fields.unread import BodyFields
from drystream.gateway.http.request_context import context_of
from drystream.gateway.output.warning import no_effect

_LONGEST = -1


class PoolingFields(BodyFields):
    harmless = {"user", "request_id"}

    truncate_prompt_tokens: Integer | None = Field(
        None, ge=-1, description="Cuts an input to this length; -1 is the model's."
    )
    truncation_side: Literal["left", "right"] = Field(
        "right", description="The side that is cut off."
    )
    truncate: bool | Literal["START", "END", "NONE"] = Field(
        False, description="Jina's and Cohere's way to ask for the model's length."
    )
    truncation: bool = Field(False, description="Voyage's way.")
    use_activation: bool | None = Field(
        None, description="false leaves out the model's normalisation or sigmoid."
    )
    cache_salt: str | None = Field(None, min_length=1)
    priority: Priority | None = Field(
        None, description="Lower is sooner, but no sooner than the key's own."
    )

    def to_request(self) -> PoolingRequest:
        raise NotImplementedError

    def _request(self, **route: Any) -> PoolingRequest:
        truncation = self.truncate_prompt_tokens or None
        if self.truncation or self.truncate not in (False, "NONE"):
            truncation = truncation or _LONGEST
        return PoolingRequest(
            truncation=truncation,
            keeps_end=self.truncation_side == "left" or self.truncate == "START",
            use_activation=self.use_activation,
            cache_salt=self.cache_salt,
            priority=self.priority,
            **route,
        )


async def pool(request: HttpRequest, body: PoolingFields) -> tuple[Vectors, Json]:
    """The results, and the members that the replies of both routes have."""
    context = context_of(request)
    batch = await context.batch(body.to_request(), request_id_of(request))
    vectors = await batch.vectors()
    usage = {"prompt_tokens": batch.prompt_tokens, "total_tokens": batch.prompt_tokens}
    inert = []
    if reason := context.why_not_sooner(body.priority):
        inert.append(no_effect("inert", "priority", reason))
    warnings = warnings_about(request, body, *inert)
    return vectors, {"model": batch.model_name, "usage": usage} | warnings
