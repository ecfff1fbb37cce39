"""Drives the kernels as vLLM's V2 runner does, with no vLLM."""

import numpy as np
import torch

from drystream.model.sampler.gpu.history_mirror import HistoryMirror
from drystream.model.sampler.gpu.stages import GpuStages


class Runner:
    def __init__(self, slots, max_length, vocabulary_size, device):
        self.device = device
        # As in vLLM, committed tokens are in host memory, and stale ones lie past every
        # end.
        self.committed = torch.ones(
            (slots, max_length), dtype=torch.int32, pin_memory=device.type == "cuda"
        )
        self.mirror = HistoryMirror(self.committed, device)
        self.stages = GpuStages(slots, max_length, vocabulary_size, device)

    def add(self, slot, plan, prompt=None, prefill=0):
        """Without the prompt's length, a stage that carries a number never learns."""
        self.mirror.forget(slot)
        self.stages.assign(slot, plan, prompt or self.committed.shape[1], prefill)

    def prepare(self, requests):
        """`requests` maps a slot to its history and its number of drafts.

        The drafts are the history's newest tokens.

        Returns the step, as a function of the logits, and each row's slot and history
        length.
        """
        rows = []
        for slot, (tokens, drafts) in requests.items():
            committed = len(tokens) - drafts
            self.committed[slot, :committed] = torch.as_tensor(tokens[:committed])
            rows += [
                (slot, committed + draft - 1, draft, tokens[committed + draft - 1])
                for draft in range(drafts + 1)
            ]
        kinds = (torch.int64, torch.int64, torch.int32, torch.int32)
        columns = [
            torch.tensor(column, dtype=kind)
            for column, kind in zip(zip(*rows, strict=True), kinds, strict=True)
        ]
        columns = [column.to(self.device) for column in columns]
        longest = max(len(tokens) for tokens, _ in requests.values())
        slots = np.array(list(requests))

        def step(logits):
            self.stages.apply(logits, self.mirror.catch_up(*columns, longest), slots)

        return step, [(slot, position + 1) for slot, position, _, _ in rows]
