"""Shows our processor each token that is drawn, while the step's logits still exist."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from drystream.model.sampler.processor import DryProcessor

Draw = Callable[..., tuple[Tensor, Tensor]]


def report_drawn_tokens(runner: Any) -> None:
    # An earlier stage of a pipeline has no sampler.
    for processor in getattr(runner.sampler, "logits_processors", []):
        if isinstance(processor, DryProcessor):
            runner.sampler.sample = _reporting(runner.sampler.sample, processor)


def _reporting(draw: Draw, processor: DryProcessor) -> Draw:
    def sample(*arguments: Any, **options: Any) -> tuple[Tensor, Tensor]:
        tokens, logits = draw(*arguments, **options)
        processor.accept(tokens)
        return tokens, logits

    return sample
