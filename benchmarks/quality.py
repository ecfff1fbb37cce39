"""How often replies loop, and how often copies stay exact, under each penalty.

    python -m benchmarks.quality loops [--model NAME] [--rule NAME]... [--kind NAME]...
        [--tokens N] [--replies FILE]
    python -m benchmarks.quality copies [--model NAME]

Loops are greedy replies from vLLM with our processor. A copy is scored along its right
text: one forward pass gives the model's logits at every token, and our CPU stages then
run over them once for each rule.
"""

import argparse
import json
import os
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.common import row, table
from benchmarks.quality_prompts import CALL_CLOSER, CALL_OPENER, COPIES, LOOPS
from drystream.model.cpu_build.sampler.history_matrix import Histories
from drystream.model.sampler.extra_args import CHAIN_KEY, parse_plan
from drystream.resolver.settings.breakers import DEFAULT_TEXTS

LAST_TOKENS = 100
GRAM = 8
LONGEST_HISTORY = 1024


def rules(tokenizer):
    """Each one's `extra_args`."""
    pieces = tokenizer.batch_decode([[token] for token in range(len(tokenizer))])
    breakers = [
        token
        for token, piece in enumerate(pieces)
        if any(text in piece for text in DEFAULT_TEXTS)
    ]
    dry = {"dry_multiplier": 0.8, "dry_sequence_breakers": breakers}
    reply = dry | {"dry_scope": "reply"}
    opener = [tokenizer.encode(CALL_OPENER)]
    closer = [tokenizer.encode(CALL_CLOSER)]
    calls = {"dry_call_openers": opener, "dry_call_closers": closer}
    return {
        "no penalty": {},
        "repeat penalty": {
            CHAIN_KEY: {"sampling": {"repeat_penalty": 1.1}, "stages": ["penalties"]}
        },
        "all": dry,
        "reply": reply | calls,
        "reply, allowed 3": reply | calls | {"dry_allowed_length": 3},
        "reply, in calls too": reply | {"dry_section_markers": opener + closer},
    }


def starting_at(arguments, position):
    return (
        arguments | {"dry_reply_start": position}
        if "dry_scope" in arguments
        else arguments
    )


def is_looping(tokens, most):
    """The reply does not end, and it repeats itself.

    Over half of its last tokens complete an 8-gram that it has written before.
    """
    if len(tokens) < most:
        return False
    grams = [tuple(tokens[end - GRAM : end]) for end in range(GRAM, len(tokens) + 1)]
    repeats = [gram in grams[:index] for index, gram in enumerate(grams)]
    return sum(repeats[-LAST_TOKENS:]) > LAST_TOKENS / 2


def share(flags):
    return f"{np.mean(flags):.0%}"


def measure_loops(options, tokenizer, chosen_rules):
    os.environ.update(
        VLLM_ENABLE_V1_MULTIPROCESSING="0",
        VLLM_HOST_IP="127.0.0.1",
        VLLM_NO_USAGE_STATS="1",
    )
    os.environ.update(
        TORCH_COMPILE_DISABLE="1",
        VLLM_USE_V2_MODEL_RUNNER="0",
        VLLM_CPU_KVCACHE_SPACE="4",
    )
    from vllm import LLM, SamplingParams

    llm = LLM(
        options.model,
        logits_processors=["drystream.model:DryProcessorV1"],
        dtype="float32",
        enforce_eager=True,
        max_model_len=LONGEST_HISTORY,
        max_num_seqs=200,
        block_size=32,
    )
    cases, inputs, params = [], [], []
    for kind in options.kind or LOOPS:
        for prompt in LOOPS[kind]():
            source = tokenizer.encode(prompt.source)
            for rule, arguments in chosen_rules.items():
                cases.append(
                    {"kind": kind, "rule": rule, "prompt": prompt.source + prompt.begun}
                )
                inputs.append(
                    {"prompt_token_ids": source + tokenizer.encode(prompt.begun)}
                )
                extra_args = starting_at(arguments, len(source))
                params.append(
                    SamplingParams(
                        temperature=0, max_tokens=options.tokens, extra_args=extra_args
                    )
                )
    for case, output in zip(cases, llm.generate(inputs, params), strict=True):
        case["reply"] = output.outputs[0].text
        case["loops"] = is_looping(list(output.outputs[0].token_ids), options.tokens)
    if options.replies:
        options.replies.write_text(json.dumps(cases, indent=1))

    table("Replies that loop", *chosen_rules)
    for kind in options.kind or LOOPS:
        of_kind = [case for case in cases if case["kind"] == kind]
        row(
            kind,
            *(
                share([case["loops"] for case in of_kind if case["rule"] == rule])
                for rule in chosen_rules
            ),
        )


def right_text(copy, tokenizer):
    """The tokens of prompt and reply, and where the copies lie in them.

    Returns the tokens, the prompt's length, the positions of each copy, and the
    positions that are given.
    """
    prompt = tokenizer.encode(copy.prompt)
    reply = tokenizer(copy.text.join(copy.frame), return_offsets_mapping=True)
    spans = list(enumerate(reply["offset_mapping"], len(prompt)))
    copies, end = [], 0
    for words in copy.frame[:-1]:
        start = end + len(words)
        end = start + len(copy.text)
        copies.append(
            [
                position
                for position, (left, right) in spans
                if left < end and right > start
            ]
        )
    # A model cannot know where a copy is to begin.
    given = {positions[0] for positions in copies}
    if copy.is_beyond_the_model:
        given = given.union(*copies)
    return prompt + reply["input_ids"], len(prompt), copies, given


class Scorer:
    def __init__(self, vocabulary_size):
        from drystream.model.cpu_build.sampler.stages import (
            CpuStages,  # vLLM's CPU worker cannot start once Numba is loaded
        )

        self._histories = Histories(1, LONGEST_HISTORY)
        self._stages = CpuStages(self._histories, vocabulary_size)

    def exact_copies(self, right, logits, arguments):
        """Whether greedy sampling would write each copy.

        A given token fails only if the rule displaces it.
        """
        tokens, prompt_length, copies, given = right
        history = []
        self._histories.assign(0, np.array([], np.int32), history)
        self._stages.assign(0, parse_plan(arguments, prompt_length))
        exact = []
        for positions in copies:
            wrong = []
            for position in positions:
                history[:] = tokens[:position]
                self._histories.sync()
                penalised = logits[position - 1 : position].clone()
                self._stages.apply(penalised)
                is_given = (
                    position in given
                    and logits[position - 1].argmax() != tokens[position]
                )
                wrong.append(not is_given and penalised.argmax() != tokens[position])
            exact.append(not any(wrong))
        return exact


def measure_copies(options, tokenizer, chosen_rules):
    model = AutoModelForCausalLM.from_pretrained(
        options.model, dtype=torch.float32
    ).requires_grad_(False)
    scorer = Scorer(model.config.vocab_size)
    table("Copies that stay exact", *chosen_rules)
    for kind in options.kind or COPIES:
        exact = {rule: [] for rule in chosen_rules}
        for copy in COPIES[kind]():
            right = right_text(copy, tokenizer)
            logits = model(torch.tensor([right[0]]), use_cache=False).logits[0]
            for rule, arguments in chosen_rules.items():
                exact[rule].append(scorer.exact_copies(right, logits, arguments))
        row(
            f"{kind}, once",
            *(share([each[0] for each in exact[rule]]) for rule in chosen_rules),
        )
        row(
            f"{kind}, three times",
            *(share([all(each) for each in exact[rule]]) for rule in chosen_rules),
        )


def main():
    measures = {"loops": measure_loops, "copies": measure_copies}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("measure", choices=measures)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--rule", action="append", help="only this rule")
    parser.add_argument("--kind", action="append", help="only this kind of prompt")
    parser.add_argument(
        "--tokens", type=int, default=200, help="the length at which a reply is cut off"
    )
    parser.add_argument(
        "--replies", type=Path, help="a file for the replies of `loops`, to read them"
    )
    options = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    every_rule = rules(tokenizer)
    measures[options.measure](
        options,
        tokenizer,
        {name: every_rule[name] for name in options.rule or every_rule},
    )


if __name__ == "__main__":
    main()
