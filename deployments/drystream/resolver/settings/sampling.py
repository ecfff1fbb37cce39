"""A request's sampling settings, over the server's."""

from drystream.core.messages import Json, Request
from drystream.core.sampling import Sampling
from drystream.core.stages import SETTINGS, STAGES
from drystream.errors import ConfigError, refuse

_BEFORE_THE_FILTERS = ("penalties", "dry")
_MOVED_TOGETHER = ("temperature", "smoothing")
_SET_THE_ORDER = {"samplers"} | {name for name in SETTINGS if SETTINGS[name].sets_order}
# Below 1, each would reward the tokens that its stage is there to lower.
_AT_LEAST_ONE = {"dry_base": "dry", "smoothing_curve": "smoothing"}


def resolve_defaults(settings: Json, speculates: bool) -> Sampling:
    """`settings` are those that the server or the model's files set."""
    defaults = _with_adaptive_p(Sampling(**settings))
    for name in _AT_LEAST_ONE:
        if (value := getattr(defaults, name)) < 1:
            raise ConfigError(f"{name} must be at least 1, not {value}")
    if speculates and (switch := defaults.carrying_switch):
        raise ConfigError(f"{switch} cannot be combined with speculative_config")
    return defaults


def resolve_sampling(defaults: Sampling, request: Request) -> Sampling:
    sampling = defaults.model_copy(update=request.sampling)
    if request.middle_temperature is not None and not sampling.why_off("dynatemp"):
        sampling = sampling.model_copy(
            update={"temperature": request.middle_temperature}
        )
    if not request.native_llama:
        sampling = _with_adaptive_p(sampling)
    if stages := _with_temperature_moved(sampling, request):
        sampling = sampling.model_copy(update={"samplers": stages})
    for name, stage in _AT_LEAST_ONE.items():
        if (value := getattr(sampling, name)) < 1 and not sampling.why_off(stage):
            raise refuse(name, f"it must be at least 1, not {value}")
    if not sampling.uses_dry or sampling.dry_scope != "auto":
        return sampling
    scope = "reply" if request.has_tools_or_schema else "all"
    return sampling.model_copy(update={"dry_scope": scope})


def has_llama_order(sampling: Sampling, request: Request) -> bool:
    if request.native_llama or sampling.model_fields_set & _SET_THE_ORDER:
        return True
    return not all(STAGES[stage].in_vllm for stage in sampling.running_stages())


def _with_adaptive_p(sampling: Sampling) -> Sampling:
    """TabbyAPI's clients send no order. Other servers take 0 or 1 to mean off."""
    if "samplers" in sampling.model_fields_set or not 0 < sampling.adaptive_target < 1:
        return sampling
    return sampling.model_copy(update={"samplers": [*sampling.samplers, "adaptive_p"]})


def _with_temperature_moved(sampling: Sampling, request: Request) -> list[str] | None:
    if request.temperature_last is None or "temperature" not in sampling.samplers:
        return None
    moved = [each for each in sampling.samplers if each in _MOVED_TOGETHER]
    others = [each for each in sampling.samplers if each not in moved]
    if request.temperature_last:
        return others + moved
    # Presets send false beside their own order. And vLLM's has temperature first.
    if "samplers" in request.sampling or not has_llama_order(sampling, request):
        return None
    filters = (x for x, stage in enumerate(others) if stage not in _BEFORE_THE_FILTERS)
    first = next(filters, len(others))
    return others[:first] + moved + others[first:]
