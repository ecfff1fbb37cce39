"""What the server says about itself in `/props`, `drystream check` and its log."""

from collections.abc import Iterator
from importlib.metadata import version

from drystream.config import LiveConfig
from drystream.config.scaling import MAX_ONGOING_REQUESTS
from drystream.core.messages import Json, Request
from drystream.core.sampling import LACKING_STAGES
from drystream.errors import show
from drystream.families import Role
from drystream.resolver.chat.default_variables import unread_defaults
from drystream.resolver.loading.call_check import misreads_calls
from drystream.resolver.loading.model_facts import ModelFacts
from drystream.resolver.loading.text_config import NESTINGS
from drystream.resolver.resolver import Resolver
from drystream.resolver.settings.restrictions import why_no_budget


def props(
    resolver: Resolver,
    config_error: str | None = None,
    max_ongoing_requests: int = MAX_ONGOING_REQUESTS,
) -> Json:
    facts = resolver.facts
    markers = facts.markers
    params = resolver.generation_settings(
        resolver.defaults, resolver.breakers, Request([])
    )
    params["reasoning_format"] = resolver.config.reasoning_format
    engine = facts.config.sized_for(max_ongoing_requests)
    return {
        "default_generation_settings": {"params": params, "n_ctx": facts.context},
        "total_slots": engine.engine_args["max_num_seqs"],
        "model_alias": resolver.name,
        "extra_aliases": resolver.config.extra_aliases,
        "model_path": facts.config.model,
        "model_revision": facts.config.revision,
        "adapter": _adapter(resolver),
        "n_vocab": facts.vocabulary_size,
        "kind": facts.kind,
        "modalities": {"vision": bool(facts.vision), "audio": False},
        "chat_template": facts.template.source,
        "chat_template_kwargs": resolver.config.chat_template_kwargs,
        "chat_template_caps": {
            "supports_tools": facts.template.takes_tools and markers.can_call_tools
        },
        "bos_token": facts.named_tokens.get("bos_token", ""),
        "eos_token": facts.named_tokens.get("eos_token", ""),
        "end_tokens": facts.end_tokens,
        "family": markers.family.name if markers.family else None,
        "markers": {
            role.value: markers.ids.get(role, tokens)
            for role, tokens in _marker_tokens(facts).items()
        },
        "build_info": f"drystream {version('drystream')}",
        "config_error": config_error,
    }


def _marker_tokens(facts: ModelFacts) -> dict[Role, list[int]]:
    encode = facts.vocabulary.encode_bare
    markers = facts.markers
    return {role: markers.tokens_of(role, encode) for role in markers.spellings}


def _adapter(resolver: Resolver) -> Json | None:
    if resolver.adapter is None:
        return None
    return {"path": resolver.adapter.path, "revision": resolver.adapter.revision}


def summary(resolver: Resolver) -> list[tuple[str, str]]:
    if adapter := resolver.adapter:
        source = _source(resolver.name, adapter.path, adapter.revision)
        return [("adapter", source), *_defaults(resolver)]

    facts = resolver.facts
    markers = facts.markers
    name_tokens = facts.breakers.name_tokens
    family = markers.family.key if markers.family else "none"
    rows = [
        ("model", _source(resolver.name, facts.config.model, facts.config.revision)),
        ("context", str(facts.context or "unknown")),
    ]
    if aliases := resolver.config.extra_aliases:
        rows.insert(1, ("also named", ", ".join(aliases)))
    if facts.kind != "generation":
        return [*rows, ("kind", facts.kind)]
    rows.append(("family", f"{family}, because {markers.reason}"))
    if facts.vision:
        rows.append(("images", name_tokens(list(facts.vision.placeholder))))
    for role, tokens in _marker_tokens(facts).items():
        rows.append((role.value.replace("_", " "), name_tokens(tokens)))
    rows.append(("end tokens", name_tokens(facts.end_tokens) or "none"))
    return rows + _defaults(resolver)


def _source(name: str, path: str, revision: str | None) -> str:
    text = name
    if path != name:
        text += f", from {path}"
    if revision:
        text += f" at {revision}"
    return text


def _defaults(resolver: Resolver) -> list[tuple[str, str]]:
    defaults = resolver.defaults
    dry = (
        f"multiplier {defaults.dry_multiplier}, base {defaults.dry_base}, "
        f"allowed length {defaults.dry_allowed_length}, "
        f"last n {defaults.dry_penalty_last_n}, scope {defaults.dry_scope}"
    )
    if not defaults.uses_dry:
        dry = f"off by default ({dry})"
    rows = [("DRY", dry)]
    for breaker in resolver.breakers:
        kind, text, tokens = resolver.facts.breakers.describe(breaker)
        rows.append((f"{kind} breaker {text}", tokens))
    if not resolver.breakers:
        rows.append(("breakers", "none"))
    rows += _restrictions(resolver.config)
    return rows


def _restrictions(config: LiveConfig) -> Iterator[tuple[str, str]]:
    if config.chat_template_kwargs:
        yield "template variables", show(config.chat_template_kwargs)
    if config.stop:
        yield "stops", show(config.stop)
    if config.on_loop != "ignore":
        yield "on a loop", config.on_loop
    if phrases := config.banned_strings:
        yield "banned phrases", f"{len(phrases)}: {show(phrases)}"
    if config.reasoning_budget >= 0:
        yield "reasoning budget", f"{config.reasoning_budget} tokens"


def warnings(resolver: Resolver) -> list[str]:
    markers = resolver.facts.markers
    if resolver.facts.kind != "generation":
        return []
    found = []
    if obstacle := resolver.facts.obstacle_to_images:
        found.append(f"The model is served without images, because {obstacle}.")
    if markers.family and markers.missing:
        missing = ", ".join(markers.missing)
        found.append(
            f"The {markers.family.name} family uses {missing}, "
            "which the vocabulary lacks."
        )
    if not resolver.facts.template.source:
        found.append(
            "The model has no chat template, so chats get 400. "
            "Set chat_template_file, or use a completion route."
        )
    found += _warnings_about_variables(resolver)
    found += _warnings_about_tools(resolver.facts)
    found += _warnings_about_stages(resolver.config)
    found += _warnings_about_overrides(resolver.facts)
    if resolver.config.reasoning_budget >= 0:
        reason = why_no_budget(Request([]), markers)
        if reason:
            found.append(f"reasoning_budget cannot be enforced, because {reason}.")
    return found


def _warnings_about_variables(resolver: Resolver) -> Iterator[str]:
    defaults = resolver.config.chat_template_kwargs
    for name in unread_defaults(resolver.facts.template, defaults):
        yield (
            f"chat_template_kwargs.{name} has no effect, "
            "because the chat template does not read it."
        )


def _warnings_about_stages(config: LiveConfig) -> Iterator[str]:
    orders = {"samplers": config.samplers}
    for name, adapter in config.adapters.items():
        orders[f"adapters.{name}.samplers"] = adapter.samplers
    for setting, stages in orders.items():
        if lacking := [stage for stage in stages if stage in LACKING_STAGES]:
            names = ", ".join(lacking)
            yield f"{setting} has {names}, which drystream lacks and skips."


def _warnings_about_overrides(facts: ModelFacts) -> Iterator[str]:
    for key, value in facts.config.engine_args.get("hf_overrides", {}).items():
        if key not in NESTINGS and facts.model_config[key] != value:
            yield (
                f"hf_overrides.{key} has no effect, because config.json nests that "
                f"key. Override it there, as in hf_overrides.text_config.{key}."
            )


def _warnings_about_tools(facts: ModelFacts) -> Iterator[str]:
    markers = facts.markers
    if not facts.template.takes_tools:
        return
    remedy = "If the model is of a known family, set family or chat_template_file."
    if not (markers.family and markers.can_call_tools):
        yield (
            "The chat template has tools, but its calls cannot be parsed, "
            f"so requests with tools get 400. {remedy}"
        )
    elif misreads_calls(facts):
        yield (
            "The chat template has tools, but its calls cannot be parsed as those of "
            f"{markers.family.name}, so they will come back as text. {remedy}"
        )
