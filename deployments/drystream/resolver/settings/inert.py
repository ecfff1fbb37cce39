"""Finds the sampling settings that a request set and that cannot change its reply."""

from collections.abc import Iterator

from drystream.core.messages import Request
from drystream.core.sampling import Sampling
from drystream.core.stages import SETTINGS, STAGES
from drystream.resolver.settings.breakers import DEFAULT_TEXTS, Breaker

# DRY has details that are no numbers, and so are not in its record.
_MORE_DETAILS = {"dry": ["dry_sequence_breakers", "dry_scope", "dry_trace"]}


def inert_settings(
    request: Request,
    resolved: Sampling,
    defaults: Sampling,
    default_breakers: list[Breaker],
) -> dict[str, str]:
    """Each such setting, with the reason."""
    asked = {name for name in request.sampling if _asks_for_something(name, resolved)}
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

    off = {stage: why for stage in STAGES if (why := _why_off(stage, resolved))}
    running = [stage for stage in resolved.running_stages() if stage not in off]
    overruled = dict(_overruled(running, resolved))

    inert: dict[str, str] = {}
    for stage, reason in (off | overruled).items():
        switches = [switch.name for switch in STAGES[stage].switches]
        details = [detail.name for detail in STAGES[stage].details]
        details += _MORE_DETAILS.get(stage, [])
        # A stage that the client wants and that is off matters even at the server's
        # own value.
        wanted = asked if stage in off else chosen
        inert |= {name: reason for name in switches if name in wanted}
        inert |= {name: reason for name in details if name in chosen}
    in_effect = [STAGES[stage] for stage in running if stage not in overruled]
    if "min_keep" in chosen and not any(stage.obeys_min_keep for stage in in_effect):
        inert["min_keep"] = (
            "none of typical_p, top_p, top_a, min_p and XTC is in effect"
        )
    return inert


def _asks_for_something(name: str, sampling: Sampling) -> bool:
    if name == "dry_scope":
        return sampling.dry_scope == "reply"
    return name in SETTINGS and not sampling.asks_for_nothing(name)


def _why_off(stage: str, sampling: Sampling) -> str | None:
    if reason := sampling.why_off(stage):
        return reason
    window = sampling.dry_penalty_last_n
    if stage == "dry" and 0 < window <= sampling.dry_allowed_length:
        return (
            "dry_penalty_last_n is no more than dry_allowed_length, "
            "so no repeat fits in it"
        )
    return None


def _overruled(running: list[str], sampling: Sampling) -> Iterator[tuple[str, str]]:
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
    while first > 0 and STAGES[running[first - 1]].keeps_the_best:
        first -= 1
    for stage in running[first:]:
        # Presets ask for the best token in several ways at once. And even then,
        # mirostat turns the other stages off.
        if stage not in greedy and stage != "mirostat":
            yield stage, reason


def _is_greedy(stage: str, sampling: Sampling) -> bool:
    match stage:
        case "temperature":
            return sampling.temperature == 0
        case "top_k":
            return sampling.top_k == 1
        case "top_p":
            return sampling.top_p == 0 and sampling.min_keep <= 1
    return False
