"""Finds the sampling settings that a request set and that cannot change its reply."""

import math
from collections.abc import Iterator

from drystream.core.messages import Request
from drystream.core.sampling import KEEPS_THE_BEST, LLAMA_ORDER, Sampling, Stage
from drystream.resolver.settings.breakers import DEFAULT_TEXTS, Breaker

_BUILT_IN = Sampling()
# The settings that turn each stage on.
_SWITCHES: dict[Stage, tuple[str, ...]] = {
    "penalties": ("repeat_penalty", "presence_penalty", "frequency_penalty"),
    "dry": ("dry_multiplier",),
    "top_n_sigma": ("top_n_sigma",),
    "top_k": ("top_k",),
    "typ_p": ("typical_p",),
    "top_p": ("top_p",),
    "min_p": ("min_p",),
    "xtc": ("xtc_probability",),
    "temperature": ("temperature",),
}
# The settings that only tune a stage that is on.
_DETAILS: dict[Stage, tuple[str, ...]] = {
    "penalties": ("repeat_last_n",),
    "dry": (
        "dry_base",
        "dry_allowed_length",
        "dry_penalty_last_n",
        "dry_sequence_breakers",
        "dry_scope",
        "dry_trace",
    ),
    "xtc": ("xtc_threshold",),
}
_OBEYS_MIN_KEEP: set[Stage] = {"typ_p", "top_p", "min_p", "xtc"}


def inert_settings(
    request: Request,
    resolved: Sampling,
    defaults: Sampling,
    default_breakers: list[Breaker],
) -> dict[str, str]:
    """Each such setting, with the reason."""
    asked = {name for name in request.sampling if not _is_neutral(name, resolved)}
    # Clients fill their forms from /props, so a server's default may come back without
    # anyone having chosen it.
    chosen = {
        name for name in asked if getattr(resolved, name) != getattr(defaults, name)
    }
    usual_breakers = (set(default_breakers), set(DEFAULT_TEXTS))
    if request.breakers and set(request.breakers) not in usual_breakers:
        chosen.add("dry_sequence_breakers")
    if request.dry_trace:
        chosen.add("dry_trace")
    if request.copies_settings:
        asked = chosen
    if not (asked or chosen):
        return {}

    off: dict[Stage, str] = {}
    for stage in LLAMA_ORDER:
        if reason := _why_off(stage, resolved):
            off[stage] = reason
    running = [stage for stage in resolved.samplers if stage not in off]
    overruled = dict(_overruled(running, resolved))

    inert: dict[str, str] = {}
    for stage, reason in (off | overruled).items():
        # A stage that the client wants and that is off matters even at the server's
        # own value.
        wanted = asked if stage in off else chosen
        inert |= {name: reason for name in _SWITCHES[stage] if name in wanted}
        inert |= {name: reason for name in _DETAILS.get(stage, ()) if name in chosen}
    in_effect = running - overruled.keys()
    if "min_keep" in chosen and _OBEYS_MIN_KEEP.isdisjoint(in_effect):
        inert["min_keep"] = "none of typical_p, top_p, min_p and XTC is in effect"
    return inert


def _is_neutral(name: str, sampling: Sampling) -> bool:
    value = getattr(sampling, name)
    match name:
        case "top_k" | "top_n_sigma" | "repeat_last_n" | "dry_penalty_last_n":
            if value <= 0:
                return True
        case "dry_scope":
            return bool(value != "reply")
        case "min_keep" | "dry_base":
            if value <= 1:
                return True
        case "xtc_threshold":
            if not 0 < value <= 0.5:
                return True
            # llama-server's 0.1 comes back in float32.
            return math.isclose(value, _BUILT_IN.xtc_threshold, rel_tol=1e-6)
    return bool(value == getattr(_BUILT_IN, name))


def _why_off(stage: Stage, sampling: Sampling) -> str | None:
    if stage not in sampling.samplers:
        return f"samplers leaves out {stage}"
    if all(_is_neutral(name, sampling) for name in _SWITCHES[stage]):
        values = [f"{name} is {getattr(sampling, name):g}" for name in _SWITCHES[stage]]
        return " and ".join(values)
    match stage:
        case "penalties" if sampling.repeat_last_n == 0:
            return (
                "repeat_last_n is 0, which turns the penalties off; "
                "-1 looks at every token"
            )
        case "dry" if sampling.dry_penalty_last_n == 0:
            return (
                "dry_penalty_last_n is 0, which turns DRY off; -1 looks at every token"
            )
        case "dry" if 0 < sampling.dry_penalty_last_n <= sampling.dry_allowed_length:
            return (
                "dry_penalty_last_n is no more than dry_allowed_length, "
                "so no repeat fits in it"
            )
        case "xtc" if sampling.xtc_threshold > 0.5:
            return "xtc_threshold is over 0.5, which turns XTC off"
    return None


def _overruled(running: list[Stage], sampling: Sampling) -> Iterator[tuple[Stage, str]]:
    """The stages that run to no purpose, because another leaves only the best token.

    vLLM's order needs no case of its own: it differs only among the stages that keep
    the best token.
    """
    greedy = [stage for stage in running if _is_greedy(stage, sampling)]
    if not greedy:
        return
    decisive = greedy[0]
    value = getattr(sampling, decisive)
    reason = f"{decisive} is {value:g}, which leaves only the best token"
    first = running.index(decisive)
    while first > 0 and running[first - 1] in KEEPS_THE_BEST:
        first -= 1
    for stage in running[first:]:
        # Presets ask for the best token in several ways at once.
        if stage not in greedy:
            yield stage, reason


def _is_greedy(stage: Stage, sampling: Sampling) -> bool:
    match stage:
        case "temperature":
            return sampling.temperature == 0
        case "top_k":
            return sampling.top_k == 1
        case "top_p":
            return sampling.top_p == 0 and sampling.min_keep <= 1
    return False
