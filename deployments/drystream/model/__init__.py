"""vLLM and our logits processor: token IDs in, token IDs out."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from drystream.model.cpu_build.sampler.processor import DryProcessorV1
    from drystream.model.sampler.processor import DryProcessor

__all__ = ["DryProcessor", "DryProcessorV1"]


def __getattr__(name: str) -> type:
    # Imported late: the builder loads this package on nodes that need no vLLM.
    if name == "DryProcessor":
        from drystream.model.sampler.processor import DryProcessor

        return DryProcessor
    if name == "DryProcessorV1":
        from drystream.model.cpu_build.sampler.processor import DryProcessorV1

        return DryProcessorV1
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
