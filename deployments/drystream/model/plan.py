"""What our logits processor is to do for one request. Both runners' adapters read it alike."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, Field

from drystream.model.dry_settings import DrySettings
from drystream.sampling import LLAMA_ORDER, Sampling, Stage

CHAIN_KEY = "drystream_chain"
Step = tuple[int, Stage | Literal["bias"]]
"""A stage and its place. Requests with the same order share places, and so share launches."""

PLACES = 1 + len(LLAMA_ORDER)


class Chain(BaseModel):
    """The stages that we run in place of vLLM's sampler."""

    sampling: Sampling
    stages: list[Stage] = Field(max_length=len(LLAMA_ORDER))
    """Those of `sampling.samplers` that would change something."""
    bias_tokens: list[int] = []
    bias_amounts: list[float] = []
    counts_prompt: bool = True
    """vLLM's presence and frequency penalties count only the output."""
    chance_seed: int = Field(0, ge=0, lt=2**32)


@dataclass(frozen=True, slots=True)
class Plan:
    dry: DrySettings | None
    chain: Chain | None
    steps: tuple[Step, ...]

    @classmethod
    def parse(cls, arguments: Mapping[str, Any] | None) -> "Plan | None":
        """None for a request that we leave alone. Raises ValueError."""
        dry = DrySettings.parse(arguments)
        if not arguments or CHAIN_KEY not in arguments:
            return cls(dry, None, ((1 + LLAMA_ORDER.index("dry"), "dry"),)) if dry else None
        chain = Chain.model_validate(arguments[CHAIN_KEY])
        if len(chain.bias_tokens) != len(chain.bias_amounts):
            raise ValueError(f"{CHAIN_KEY}: each biased token needs an amount")
        steps: list[Step] = [(0, "bias")] if chain.bias_tokens else []
        for place, stage in enumerate(chain.sampling.samplers, start=1):
            if stage in chain.stages and (stage != "dry" or dry):
                steps.append((place, stage))
        return cls(dry, chain, tuple(steps))

    @property
    def dry_place(self) -> int:
        return next((place for place, stage in self.steps if stage == "dry"), 0)
