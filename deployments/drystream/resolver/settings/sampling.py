"""A request's sampling settings, over the server's."""

from drystream.core.messages import Request
from drystream.core.sampling import LLAMA_FIELDS, Sampling, Stage
from drystream.errors import refuse

_BEFORE_THE_FILTERS = ("penalties", "dry")


def resolve_sampling(defaults: Sampling, request: Request) -> Sampling:
    sampling = defaults.model_copy(update=request.sampling)
    if stages := _with_temperature_moved(sampling, request):
        sampling = sampling.model_copy(update={"samplers": stages})
    if not sampling.uses_dry:
        return sampling
    if sampling.dry_base < 1:
        raise refuse("dry_base", f"it must be at least 1, not {sampling.dry_base}")
    if sampling.dry_scope != "auto":
        return sampling
    scope = "reply" if request.has_tools_or_schema else "all"
    return sampling.model_copy(update={"dry_scope": scope})


def has_llama_order(sampling: Sampling, request: Request) -> bool:
    return request.native_llama or bool(sampling.model_fields_set & LLAMA_FIELDS)


def _with_temperature_moved(sampling: Sampling, request: Request) -> list[Stage] | None:
    if request.temperature_last is None or "temperature" not in sampling.samplers:
        return None
    others: list[Stage] = [each for each in sampling.samplers if each != "temperature"]
    if request.temperature_last:
        return [*others, "temperature"]
    # Presets send false beside their own order. And vLLM's has temperature first.
    if "samplers" in request.sampling or not has_llama_order(sampling, request):
        return None
    filters = (x for x, stage in enumerate(others) if stage not in _BEFORE_THE_FILTERS)
    others.insert(next(filters, len(others)), "temperature")
    return others
