"""Holds a step of the kernels to the plain rule."""

import numpy as np
import torch

from harness.kernels.device import DEVICE
from harness.references import plain_dry, plain_stages
from harness.references.plain_stages import Preset


def check_step(runner, requests, presets, logits_of, borderline=0):
    step, rows = runner.prepare(requests)
    before = np.array([logits_of() for _ in rows])
    logits = torch.tensor(before, device=DEVICE)
    step(logits)
    for row, (slot, length) in enumerate(rows):
        history = requests[slot][0][:length]
        plain_stages.assert_sampled_alike(
            logits[row].cpu().numpy(), before[row], history, presets[slot], borderline
        )
    return logits


def check_random_batches(rng, runner, preset_of, logits_of):
    """Each batch has drafts, and puts new requests in slots that others have used."""
    for _ in range(3):
        presets, requests = {}, {}
        for slot in rng.sample(range(4), 3):
            presets[slot] = preset_of() if rng.random() < 0.85 else Preset([])
            runner.add(slot, presets[slot].plan if presets[slot].stages else None)
            tokens = plain_dry.random_history(rng, 160)
            requests[slot] = (tokens, min(rng.choice([0, 0, 0, 2]), len(tokens) - 1))
        check_step(runner, requests, presets, logits_of)
