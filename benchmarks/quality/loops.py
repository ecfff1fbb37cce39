"""How often greedy replies loop, from vLLM with our processor."""

import json
import os

from benchmarks.common import row, share, table
from benchmarks.quality.gateway import Gateway
from benchmarks.quality.prompts import LOOPS
from benchmarks.quality.rules import RECOVER, starting_at

LAST_TOKENS = 100
GRAM = 8


def is_looping(tokens, most):
    """The reply does not end, and it repeats itself.

    Over half of its last tokens complete an 8-gram that it has written before.
    """
    if len(tokens) < most:
        return False
    grams = [tuple(tokens[end - GRAM : end]) for end in range(GRAM, len(tokens) + 1)]
    repeats = [gram in grams[:index] for index, gram in enumerate(grams)]
    return sum(repeats[-LAST_TOKENS:]) > LAST_TOKENS / 2


def start_engine(options):
    os.environ.update(
        VLLM_ENABLE_V1_MULTIPROCESSING="0",
        VLLM_HOST_IP="127.0.0.1",
        VLLM_NO_USAGE_STATS="1",
        TORCH_COMPILE_DISABLE="1",
        VLLM_USE_V2_MODEL_RUNNER="0",
        VLLM_CPU_KVCACHE_SPACE="8",
    )
    from vllm import LLM

    return LLM(
        options.model,
        logits_processors=["drystream.model:DryProcessorV1"],
        dtype=options.dtype,
        enforce_eager=True,
        max_model_len=1024,
        max_num_seqs=200,
        block_size=32,
    )


def penalised_replies(llm, tokenizer, prompts, arguments, most):
    """Each reply's tokens, and what was done about its loops, which is nothing."""
    from vllm import SamplingParams

    inputs, params = [], []
    for prompt in prompts:
        source = tokenizer.encode(prompt.source)
        inputs.append({"prompt_token_ids": source + tokenizer.encode(prompt.begun)})
        extra_args = starting_at(arguments, len(source))
        params.append(
            SamplingParams(temperature=0, max_tokens=most, extra_args=extra_args)
        )
    outputs = llm.generate(inputs, params, use_tqdm=False)
    return [(list(output.outputs[0].token_ids), []) for output in outputs]


def recovered_replies(llm, tokenizer, prompts, gateway, most):
    """The same, with the gateway's buffer between the engine and the reply."""
    from drystream.model.params import sampling_params

    engine = llm.llm_engine
    running = {}

    def go_on(replay):
        job = replay.buffer.next_job()
        name = str(next(llm.request_counter))
        prompt = {"prompt_token_ids": [*job.prompt, *job.kept]}
        engine.add_request(name, prompt, sampling_params(job))
        running[name] = replay

    begun = [tokenizer.encode(prompt.begun) for prompt in prompts]
    replays = []
    for prompt, tokens in zip(prompts, begun, strict=True):
        source = tokenizer.encode(prompt.source)
        replays.append(gateway.replay(prompt.source, source, len(tokens) + most))
        replays[-1].add(tokens)
        go_on(replays[-1])
    while running:
        for output in engine.step():
            replay = running[output.request_id]
            if not replay.add(list(output.outputs[0].token_ids), output.finished):
                engine.abort_request([output.request_id])
                del running[output.request_id]
                if not replay.buffer.is_finished:
                    go_on(replay)
    return [
        (replay.reply.tokens[len(tokens) :], [loop.action for loop in replay.loops])
        for replay, tokens in zip(replays, begun, strict=True)
    ]


def measure_loops(options, tokenizer, chosen_rules):
    llm = start_engine(options)
    kinds = options.kind or list(LOOPS)
    of_kinds = [(kind, prompt) for kind in kinds for prompt in LOOPS[kind]()]
    prompts = [prompt for _, prompt in of_kinds]
    cases = []
    for rule, arguments in chosen_rules.items():
        if rule == RECOVER:
            gateway = Gateway(options.model)
            replies = recovered_replies(
                llm, tokenizer, prompts, gateway, options.tokens
            )
        else:
            replies = penalised_replies(
                llm, tokenizer, prompts, arguments, options.tokens
            )
        for (kind, prompt), (tokens, actions) in zip(of_kinds, replies, strict=True):
            case = {"kind": kind, "rule": rule, "prompt": prompt.source + prompt.begun}
            case["reply"] = tokenizer.decode(tokens)
            case["loops"] = is_looping(tokens, options.tokens)
            case["actions"] = actions
            cases.append(case)
    if options.replies:
        options.replies.write_text(json.dumps(cases, indent=1))

    def of(kind, rule):
        return [x for x in cases if (x["kind"], x["rule"]) == (kind, rule)]

    table("Replies that loop", *chosen_rules)
    for kind in kinds:
        shares = (share([x["loops"] for x in of(kind, rule)]) for rule in chosen_rules)
        row(kind, *shares)
    if RECOVER in chosen_rules:
        print()
        table("Under recover", "a loop was caught", "the reply was ended")
        for kind in kinds:
            actions = [case["actions"] for case in of(kind, RECOVER)]
            caught = share([bool(each) for each in actions])
            row(kind, caught, share(["ended" in each for each in actions]))
