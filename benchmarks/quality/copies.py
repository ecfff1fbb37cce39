"""How often copies stay exact under each penalty.

A copy is scored along its right text: one forward pass gives the model's logits at
every token, and our CPU stages then run over them once for each rule.
"""

import numpy as np
import torch
from transformers import AutoModelForCausalLM

from benchmarks.common import row, share, table
from benchmarks.quality.gateway import Gateway
from benchmarks.quality.prompts import COPIES
from benchmarks.quality.rules import RECOVER
from drystream.model.cpu_build.sampler.history_matrix import Histories
from drystream.model.sampler.extra_args import parse_plan

LONGEST_HISTORY = 1024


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
    gateway = Gateway(options.model)
    table("Copies that stay exact", *chosen_rules)
    for kind in options.kind or COPIES:
        exact = {rule: [] for rule in chosen_rules}
        for copy in COPIES[kind]():
            right = right_text(copy, tokenizer)
            logits = model(torch.tensor([right[0]]), use_cache=False).logits[0]
            for rule, arguments in chosen_rules.items():
                copies = scorer.exact_copies(right, logits, arguments)
                if rule == RECOVER and gateway.finds_loop(copy.prompt, *right[:2]):
                    copies = [False] * len(copies)
                exact[rule].append(copies)
        row(
            f"{kind}, once",
            *(share([each[0] for each in exact[rule]]) for rule in chosen_rules),
        )
        row(
            f"{kind}, three times",
            *(share([all(each) for each in exact[rule]]) for rule in chosen_rules),
        )
