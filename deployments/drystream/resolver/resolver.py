"""One model and one set of live settings. New settings make a new `Resolver`."""

import math
from array import array
from dataclasses import replace

from drystream.config import LiveConfig, validate
from drystream.core.messages import (
    Adapter,
    Chat,
    Job,
    Json,
    ModelKind,
    PoolingJob,
    PoolingRequest,
    Prepared,
    Request,
    Vision,
    added_tokens,
)
from drystream.core.sampling import LLAMA_RANDOM_SEED, Sampling
from drystream.errors import ConfigError, RequestError, refuse, show
from drystream.resolver.chat.default_variables import check_defaults, with_defaults
from drystream.resolver.chat.images import with_marks
from drystream.resolver.chat.thinking_switch import USUAL
from drystream.resolver.grammar.constraint import build_constraint
from drystream.resolver.loading.model_facts import ModelFacts
from drystream.resolver.settings.bias import logit_bias
from drystream.resolver.settings.breakers import Breaker
from drystream.resolver.settings.dry_scope import reply_scope
from drystream.resolver.settings.held_logprobs import most_held_tokens
from drystream.resolver.settings.inert import inert_settings
from drystream.resolver.settings.inert_in_chat import inert_in_chat
from drystream.resolver.settings.loops import loop_rules
from drystream.resolver.settings.output_rules import (
    build_output_rules,
    read_prompt_end,
    reply_schemas,
)
from drystream.resolver.settings.restrictions import (
    fold_phrases,
    thought_budget,
    why_no_budget,
)
from drystream.resolver.settings.sampling import (
    has_llama_order,
    resolve_defaults,
    resolve_sampling,
)
from drystream.resolver.settings.scoring import (
    check_scores,
    prompt_candidates,
    scores_prompt,
)
from drystream.resolver.tokenizer.pooling_inputs import InputEncoder
from drystream.resolver.tokenizer.prompts import PromptEncoder, check_ids, prefix_keys

_ROUTES = {
    "generation": "generates text; use /v1/chat/completions, /v1/completions, "
    "/v1/responses, /v1/messages or /completion",
    "embedding": "is an embedding model; use /v1/embeddings",
    "rerank": "is a reranker; use /v1/rerank",
}


class Resolver:
    def __init__(
        self, facts: ModelFacts, config: LiveConfig, adapter: Adapter | None = None
    ) -> None:
        self.facts = facts
        self.adapter = adapter
        self.config = config
        self.name = config.alias or facts.config.model
        self.breakers: list[Breaker] = []
        # Among several models, the others' breakers need not fit an encoder's tokens.
        if facts.kind == "generation":
            self.breakers = facts.breakers.from_config(config)
            check_defaults(facts.template, config.chat_template_kwargs)
        self._prompts = PromptEncoder(facts, config.max_prompt_tokens)
        from_model = validate(
            Sampling, facts.sampling_defaults, "generation_config.json"
        )
        self.defaults = resolve_defaults(
            from_model.overrides() | config.overrides(),
            speculates=bool(facts.config.speculative_config),
        )
        if len(self.breakers) > config.max_breakers:
            raise ConfigError(
                f"{len(self.breakers)} sequence breakers are set, "
                f"but max_breakers is {config.max_breakers}"
            )
        try:
            self._banned_phrases = fold_phrases(config.banned_strings, config)
            self._check_limits(Request([]))
        except RequestError as error:
            raise ConfigError(str(error)) from None

    def prepare(self, request: Request) -> Prepared:
        self._require_kind("generation")
        self._check_limits(request)
        as_sent = request.source
        if isinstance(as_sent, Chat):
            request = replace(request, source=self._settled(as_sent))
        facts = self.facts
        source = request.source
        sampling = resolve_sampling(self.defaults, request)
        breakers = self.breakers if request.breakers is None else request.breakers
        table = self.breaker_table(breakers)

        if isinstance(source, Chat):
            encoded = [self._prompts.chat(self._under_budget(source))]
            reasoning_format = source.reasoning_format or self.config.reasoning_format
            split_markers = reasoning_format != "none"
            thought = read_prompt_end(facts, encoded[0].tokens).thought
        else:
            encoded = [
                self._prompts.raw(each, request.add_special_tokens, request.truncation)
                for each in source
            ]
            split_markers = False
            thought = "closed"
        prompts = [each.tokens for each in encoded]
        images = encoded[0].images
        stops = self._stops_of(request)
        rules = build_output_rules(facts, request, stops, prompts[0], split_markers)
        schemas = reply_schemas(facts, request, prompts[0], self.config)
        rules = replace(
            rules,
            banned_phrases=self._phrases_of(request),
            schemas=schemas,
            cycle_limit=request.cycle_limit,
        )
        end_tokens = list(rules.end_tokens)
        constraint = build_constraint(
            request, facts.markers, thought, end_tokens, self.config
        )
        bias = logit_bias(request, facts, self.config.max_logit_bias)
        check_scores(facts, request, encoded, self.config)
        budget = self._budget_of(request)
        cache = (self.adapter, request.cache_salt)
        context = facts.context - added_tokens(images)
        most_held = most_held_tokens(request, sampling, prompts, context, self.config)

        jobs = []
        thought_budgets = []
        loops = []
        finds_loops = sampling.on_loop != "ignore"
        for prompt, _, is_truncated in encoded:
            prompt_budget = thought_budget(budget, facts, request, prompt)
            thought_budgets += [prompt_budget] * request.n
            prompt_loops = loop_rules(facts, request, prompt) if finds_loops else None
            loops += [prompt_loops] * request.n
            max_tokens = _max_tokens(
                request, sampling, context - len(prompt), most_held
            )
            tokens = array("i", prompt)
            scope = None
            if sampling.dry_scope == "reply":
                scope = reply_scope(facts, source, prompt)
            job = Job(
                model_identity=facts.config.identity,
                prompt=tokens,
                sampling=sampling,
                llama_order=has_llama_order(sampling, request),
                breaker_table=table if sampling.uses_dry else b"",
                end_tokens=end_tokens,
                min_tokens=request.min_tokens,
                logit_bias=bias,
                logprobs=request.logprobs,
                constraint=constraint,
                prefix_keys=prefix_keys(as_sent, tokens, cache),
                reply_scope=scope,
                dry_trace=request.dry_trace and sampling.uses_dry,
                prompt_candidates=prompt_candidates(request),
                is_truncated=is_truncated,
                adapter=self.adapter,
                cache_salt=request.cache_salt,
                lane=request.lane,
                images=images,
            )
            for choice in range(request.n):
                seed = _seed_of_choice(sampling.seed, choice)
                update = {"max_tokens": max_tokens, "seed": seed}
                own = sampling.model_copy(update=update)
                scores = scores_prompt(request, prompt, choice)
                jobs.append(replace(job, sampling=own, scores_prompt=scores))

        inert = inert_settings(request, sampling, self.defaults, self.breakers)
        if 0 < request.truncation_length < max(job.prompt_tokens for job in jobs):
            inert["truncation_length"] = "only truncate_prompt_tokens cuts a prompt"
        reason = why_no_budget(request, facts.markers)
        if reason and budget not in (-1, self.config.reasoning_budget):
            inert["reasoning_budget"] = reason
        if isinstance(as_sent, Chat):
            inert.update(inert_in_chat(request, as_sent, facts, budget))
        settings = self.generation_settings(sampling, breakers, request)
        return Prepared(
            self.name,
            jobs,
            rules,
            thought_budgets,
            loops,
            settings,
            inert,
            facts.table_id,
            most_held,
        )

    def prepare_pooling(self, request: PoolingRequest) -> tuple[str, PoolingJob]:
        """The model's name, and one job with all the inputs."""
        self._require_kind(request.kind)
        inputs = list(InputEncoder(self.facts, self.config, request).inputs())
        return self.name, PoolingJob(
            model_identity=self.facts.config.identity,
            kind=request.kind,
            inputs=inputs,
            dimensions=request.dimensions,
            use_activation=request.use_activation,
            adapter=self.adapter,
            cache_salt=request.cache_salt,
            lane=request.lane,
        )

    def vision(self) -> Vision | None:
        self._require_kind("generation")
        return self.facts.vision

    def apply_template(self, chat: Chat) -> str:
        return self.facts.chat_encoder.render(self._as_prepared(chat))

    def tokenize_chat(self, chat: Chat) -> "array[int]":
        return self._prompts.tokenize_chat(self._as_prepared(chat))

    def tokenize(
        self, text: str, add_special: bool, parse_special: bool
    ) -> "array[int]":
        return self._prompts.tokenize(text, add_special, parse_special)

    def generation_settings(
        self, sampling: Sampling, breakers: list[Breaker], request: Request
    ) -> Json:
        """In llama.cpp's names. Sent back as a request, it changes nothing."""
        biases = [
            [target, amount if math.isfinite(amount) else False]
            for target, amount in request.logit_bias
        ]
        syntax, grammar = request.grammar or ("gbnf", "")
        return sampling.model_dump() | {
            "seed": LLAMA_RANDOM_SEED if sampling.seed == -1 else sampling.seed,
            "n_predict": sampling.max_tokens,
            "dry_sequence_breakers": breakers,
            "stop": self._stops_of(request),
            "banned_strings": self.config.banned_strings + self._added_phrases(request),
            "reasoning_budget": self._budget_of(request),
            "ignore_eos": request.ignore_eos,
            "logit_bias": biases,
            "n_probs": request.logprobs or 0,
            "post_sampling_probs": request.post_sampling_probs,
            "grammar": grammar if syntax == "gbnf" else "",
        }

    def _require_kind(self, kind: ModelKind) -> None:
        if kind != self.facts.kind:
            raise refuse("model", f"{show(self.name)} {_ROUTES[self.facts.kind]}")

    def _as_prepared(self, chat: Chat) -> Chat:
        self._require_kind("generation")
        self._check_limits(Request(chat))
        return self._under_budget(self._settled(chat))

    def _settled(self, chat: Chat) -> Chat:
        if self.config.prefill_assistant and chat.may_prefill:
            chat = replace(chat, continue_final_message=True)
        return with_marks(with_defaults(chat, self.config.chat_template_kwargs))

    def _stops_of(self, request: Request) -> list[str]:
        return self.config.stop if request.stops is None else request.stops

    def _phrases_of(self, request: Request) -> list[bytes]:
        added = self._added_phrases(request)
        if not added:
            return self._banned_phrases
        return sorted({*self._banned_phrases, *fold_phrases(added, self.config)})

    def _added_phrases(self, request: Request) -> list[str]:
        """The server's own may come back in a request, and do not count twice."""
        if not request.banned_strings:
            return []
        own = set(self.config.banned_strings)
        return [phrase for phrase in request.banned_strings if phrase not in own]

    def _budget_of(self, request: Request | Chat) -> int:
        chat = request if isinstance(request, Chat) else request.source
        if isinstance(chat, Chat) and self._must_close_its_thought(chat):
            return 0
        if request.reasoning_budget is None:
            return self.config.reasoning_budget
        return request.reasoning_budget

    def _must_close_its_thought(self, chat: Chat) -> bool:
        """Thinking is turned off, but the template cannot tell the model so."""
        is_off = chat.template_kwargs.get(USUAL) is False
        return is_off and not self.facts.template.has_thinking_switch(chat)

    def _under_budget(self, chat: Chat) -> Chat:
        """A template knows best how its model is told not to think."""
        if self._budget_of(chat) != 0:
            return chat
        return self.facts.template.without_thinking(chat)

    def _check_limits(self, request: Request) -> None:
        source = request.source
        message_count = len(source.messages) if isinstance(source, Chat) else 0
        stops = self._stops_of(request)
        longest_stop = max((len(stop.encode()) for stop in stops), default=0)
        for field, limit, size in (
            ("messages", "max_messages", message_count),
            ("stop", "max_stops", len(stops)),
            ("stop", "max_stop_bytes", longest_stop),
            ("stop_token_ids", "max_stop_token_ids", len(request.stop_token_ids)),
            ("logit_bias", "max_logit_bias", len(request.logit_bias)),
            ("n", "max_choices", request.n),
            ("prompt", "max_choices", request.choices),
        ):
            self.config.enforce(limit, field, size)
        check_ids(self.facts, "stop_token_ids", request.stop_token_ids)
        logprobs_mode = self.facts.config.engine_args.get("logprobs_mode")
        if request.post_sampling_probs and logprobs_mode != "processed_logprobs":
            raise refuse(
                "post_sampling_probs",
                "it needs a server with --engine-arg logprobs_mode=processed_logprobs",
            )

    def breaker_table(self, breakers: list[Breaker]) -> bytes:
        self.config.enforce("max_breakers", "dry_sequence_breakers", len(breakers))
        token_ids = [breaker for breaker in breakers if isinstance(breaker, int)]
        check_ids(self.facts, "dry_sequence_breakers", token_ids)
        try:
            return self.facts.breakers.table(breakers)
        except ValueError as error:
            raise refuse("dry_sequence_breakers", error) from None


def _max_tokens(
    request: Request, sampling: Sampling, room: int, most_held: int | None
) -> int:
    max_tokens = room
    if most_held is not None:
        max_tokens = min(most_held, max_tokens)
    if sampling.max_tokens >= 0:
        max_tokens = min(sampling.max_tokens, max_tokens)
    if request.min_tokens > max_tokens:
        raise refuse(
            "min_tokens",
            f"it is {request.min_tokens}, but at most {max_tokens} can be generated",
        )
    return max_tokens


def _seed_of_choice(seed: int, choice: int) -> int:
    if seed == -1:
        return seed
    return (seed + choice) % 2**63
