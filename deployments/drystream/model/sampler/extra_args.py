"""How a request's stages travel to the engine, in vLLM's `extra_args`."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, Field

from drystream.core.sampling import Count, Sampling
from drystream.core.stages import INT32_MAX, STAGES
from drystream.model.sampler.dry.settings import DrySettings
from drystream.model.sampler.plan import Ban, SamplingPlan, StageSettings

CHAIN_KEY = "drystream_chain"


def _known_and_distinct(stages: list[str]) -> list[str]:
    if len(STAGES.keys() & stages) != len(stages):
        raise ValueError(f"each must be a different one of {', '.join(STAGES)}")
    return stages


class Chain(BaseModel):
    """The stages that we run in place of vLLM's sampler."""

    sampling: Sampling
    stages: Annotated[list[str], AfterValidator(_known_and_distinct)]
    """Those that would change something, in order."""
    bias_tokens: list[int] = []
    bias_amounts: list[float] = []
    bans: list[tuple[Count, list[int]]] = []
    """Each has the fields of a `Ban`."""
    first_counted: int = Field(0, ge=0, le=INT32_MAX)
    chance_seed: int = Field(0, ge=0, lt=2**32)
    identity: int = 0


def parse_plan(
    arguments: Mapping[str, Any] | None, prompt_length: int = 0
) -> SamplingPlan | None:
    """Returns None for a request that we leave alone. Raises ValueError."""
    dry = DrySettings.parse(arguments, prompt_length)
    if not arguments or CHAIN_KEY not in arguments:
        if dry is None:
            return None
        return SamplingPlan(("dry",), dry=dry)

    chain = Chain.model_validate(arguments[CHAIN_KEY])
    if len(chain.bias_tokens) != len(chain.bias_amounts):
        raise ValueError(f"{CHAIN_KEY}: each biased token needs an amount")
    bias = dict(zip(chain.bias_tokens, chain.bias_amounts, strict=True))
    bans = tuple(Ban(until, tuple(tokens)) for until, tokens in chain.bans)

    stages = [stage for stage in chain.stages if stage != "dry" or dry]
    if bias or bans:
        stages.insert(0, "bias")
    if "dry" not in stages:
        dry = None

    fields = dict(chain.sampling) | dict(chain)
    settings = StageSettings(*(fields[name] for name in StageSettings._fields))
    return SamplingPlan(tuple(stages), settings, dry, bias, bans, chain.identity)
