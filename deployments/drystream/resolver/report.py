"""What the server says about itself: in `/props`, in `drystream check` and in the startup log."""

from collections.abc import Iterator
from importlib.metadata import version

from drystream.config import EngineConfig, LiveConfig
from drystream.errors import show
from drystream.messages import Json, Request
from drystream.resolver.call_check import misreads_calls
from drystream.resolver.model_facts import ModelFacts
from drystream.resolver.resolver import Resolver
from drystream.resolver.restrictions import why_no_budget


def props(resolver: Resolver, config_error: str | None = None) -> Json:
    facts, markers = resolver.facts, resolver.facts.markers
    params = resolver.generation_settings(
        resolver.defaults, resolver.breakers, Request([])
    )
    params["reasoning_format"] = resolver.config.reasoning_format
    return {
        "default_generation_settings": {"params": params, "n_ctx": facts.context},
        "total_slots": _slots(facts.config),
        "model_alias": resolver.name,
        "model_path": facts.config.model,
        "model_revision": facts.config.revision,
        "adapter": _adapter(resolver),
        "n_vocab": facts.vocabulary_size,
        "modalities": {"vision": False, "audio": False},
        "chat_template": facts.template.source,
        "chat_template_caps": {
            "supports_tools": facts.template.takes_tools and markers.can_call_tools
        },
        "bos_token": facts.named_tokens.get("bos_token", ""),
        "eos_token": facts.named_tokens.get("eos_token", ""),
        "end_tokens": facts.end_tokens,
        "family": markers.family.name if markers.family else None,
        "markers": {role.value: token for role, token in markers.ids.items()},
        "build_info": f"drystream {version('drystream')}",
        "config_error": config_error,
    }


def _adapter(resolver: Resolver) -> Json | None:
    if resolver.adapter is None:
        return None
    return {"path": resolver.adapter.path, "revision": resolver.adapter.revision}


def _slots(config: EngineConfig) -> int:
    """The sequences that one replica's engine runs at once, on any card."""
    chosen: int | None = config.engine_args.get("max_num_seqs")
    if chosen:
        return chosen
    if config.on_gpu:
        return 256  # larger cards take more, but the resolver sees no card
    return 128 * config.tensor_parallel_size * config.pipeline_parallel_size


def summary(resolver: Resolver) -> list[tuple[str, str]]:
    if adapter := resolver.adapter:
        return [
            ("adapter", _source(resolver.name, adapter.path, adapter.revision)),
            *_defaults(resolver),
        ]
    facts, markers = resolver.facts, resolver.facts.markers
    name_tokens = facts.breakers.name_tokens
    return [
        ("model", _source(resolver.name, facts.config.model, facts.config.revision)),
        ("context", str(facts.context or "unknown")),
        (
            "family",
            f"{markers.family.key if markers.family else 'none'}, because {markers.reason}",
        ),
        *(
            (role.value.replace("_", " "), name_tokens([token]))
            for role, token in markers.ids.items()
        ),
        ("end tokens", name_tokens(facts.end_tokens) or "none"),
        *_defaults(resolver),
    ]


def _source(name: str, path: str, revision: str | None) -> str:
    text = name if name == path else f"{name}, from {path}"
    return f"{text} at {revision}" if revision else text


def _defaults(resolver: Resolver) -> list[tuple[str, str]]:
    facts, defaults = resolver.facts, resolver.defaults
    dry = (
        f"multiplier {defaults.dry_multiplier}, base {defaults.dry_base}, "
        f"allowed length {defaults.dry_allowed_length}, last n {defaults.dry_penalty_last_n}, "
        f"scope {defaults.dry_scope}"
    )
    breakers = [facts.breakers.describe(breaker) for breaker in resolver.breakers]
    return [
        ("DRY", dry if defaults.uses_dry else f"off by default ({dry})"),
        *(
            [(f"{kind} breaker {text}", tokens) for kind, text, tokens in breakers]
            or [("breakers", "none")]
        ),
        *_restrictions(resolver.config),
    ]


def _restrictions(config: LiveConfig) -> Iterator[tuple[str, str]]:
    if config.banned_strings:
        yield (
            "banned phrases",
            f"{len(config.banned_strings)}: {show(config.banned_strings)}",
        )
    if config.reasoning_budget >= 0:
        yield "reasoning budget", f"{config.reasoning_budget} tokens"


def warnings(resolver: Resolver) -> list[str]:
    markers, found = resolver.facts.markers, []
    if markers.family and markers.missing:
        found.append(
            f"The {markers.family.name} family uses {', '.join(markers.missing)}, which the vocabulary lacks."
        )
    found += _warnings_about_tools(resolver.facts)
    if resolver.config.reasoning_budget >= 0 and (
        reason := why_no_budget(Request([]), markers)
    ):
        found.append(f"reasoning_budget cannot be enforced, because {reason}.")
    return found


def _warnings_about_tools(facts: ModelFacts) -> Iterator[str]:
    markers = facts.markers
    if not facts.template.takes_tools:
        return
    remedy = "If the model is of a known family, set family or chat_template_file."
    if not (markers.family and markers.can_call_tools):
        yield f"The chat template has tools, but its calls cannot be parsed, so requests with tools get 400. {remedy}"
    elif misreads_calls(facts):
        yield (
            f"The chat template has tools, but its calls cannot be parsed as those of {markers.family.name}, "
            f"so they will come back as text. {remedy}"
        )
