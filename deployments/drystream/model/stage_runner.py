"""Runs each request's stages, in its own order, over a batch. Nothing here waits for the device."""

from typing import Any, Literal, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from drystream.model import stages
from drystream.model.plan import PLACES, Chain, Plan, Step
from drystream.model.transfer import to_device
from drystream.sampling import LLAMA_ORDER, Stage

Slots = NDArray[np.integer[Any]]

_STAGES: list[Stage | Literal["bias"]] = ["bias", *LLAMA_ORDER]
_CODES = {stage: code for code, stage in enumerate(_STAGES, start=1)}
_SETTINGS = (
    "temperature",
    "top_k",
    "top_p",
    "min_p",
    "typical_p",
    "top_n_sigma",
    "xtc_probability",
    "xtc_threshold",
    "min_keep",
    "repeat_penalty",
    "presence_penalty",
    "frequency_penalty",
    "repeat_last_n",
)
_COLUMNS = {name: column for column, name in enumerate((*_SETTINGS, "counts_prompt", "chance_seed"))}


class Batch(Protocol):
    """One step, as a runner's adapter presents it. Tensors have one entry per logits row."""

    @property
    def request_slots(self) -> Slots: ...
    @property
    def most_rows_per_request(self) -> int: ...
    @property
    def longest(self) -> int: ...
    def row_slots(self) -> Tensor: ...
    def lengths(self) -> Tensor: ...
    def prompt_lengths(self) -> Tensor: ...
    def recent_tokens(self, rows: Tensor, count: int) -> Tensor:
        """Newest first. Past the start of a history, any token."""

    def apply_dry(self, logits: Tensor, place: int, slots: Slots) -> None: ...


class StageRunner:
    def __init__(self, slots: int, vocabulary_size: int, device: torch.device) -> None:
        self._device = device
        self._vocabulary_size = vocabulary_size
        # Bounds the temporaries: vLLM has reserved no GPU memory for them, and a CPU is fastest within its cache.
        self._elements_at_once = 2**19 if device.type == "cpu" else 2**22
        self._plans: list[Plan | None] = [None] * slots
        self._host_codes = np.zeros((slots, PLACES), np.int8)
        self._host_settings = np.ones((slots, len(_COLUMNS)), np.float64)
        self._bias_tokens = torch.zeros((slots, 0), dtype=torch.int64, device=device)
        self._bias_amounts = torch.zeros((slots, 0), dtype=torch.float32, device=device)
        self._changed = True
        self.flush()

    def assign(self, slot: int, plan: Plan | None) -> None:
        if plan is self._plans[slot]:
            return
        self._plans[slot] = plan
        self._changed = True
        self._host_codes[slot] = 0
        for place, stage in plan.steps if plan else ():
            self._host_codes[slot, place] = _CODES[stage]
        if plan and (chain := plan.chain):
            settings = [getattr(chain.sampling, name) for name in _SETTINGS]
            self._host_settings[slot] = [*settings, chain.counts_prompt, chain.chance_seed]
            if chain.bias_tokens:
                self._assign_bias(slot, chain)

    def _assign_bias(self, slot: int, chain: Chain) -> None:
        width = max(len(chain.bias_tokens), self._bias_tokens.shape[1])
        if growth := width - self._bias_tokens.shape[1]:
            self._bias_tokens = torch.nn.functional.pad(self._bias_tokens, (0, growth))
            self._bias_amounts = torch.nn.functional.pad(self._bias_amounts, (0, growth))
        padding = (0, width - len(chain.bias_tokens))
        tokens = np.pad(chain.bias_tokens, padding).clip(0, self._vocabulary_size - 1)
        self._bias_tokens[slot] = to_device(tokens, self._device)
        self._bias_amounts[slot] = to_device(np.pad(chain.bias_amounts, padding), self._device)

    def flush(self) -> None:
        if self._changed:
            self._codes = to_device(self._host_codes, self._device)
            self._settings = to_device(self._host_settings, self._device)
            self._changed = False

    def apply(self, logits: Tensor, batch: Batch) -> Tensor:
        codes = self._host_codes[batch.request_slots]
        for place in np.flatnonzero(codes.any(0)).tolist():
            for code in np.flatnonzero(np.bincount(codes[:, place])[1:]).tolist():
                slots = batch.request_slots[codes[:, place] == code + 1]
                if _STAGES[code] == "dry":
                    batch.apply_dry(logits, place, slots)
                else:
                    self._apply_step(logits, batch, (place, _STAGES[code]), slots)
        return logits

    def _apply_step(self, logits: Tensor, batch: Batch, step: Step, slots: Slots) -> None:
        # Under speculation only the device knows which rows a request has, but the host knows how many at most.
        due = self._codes[batch.row_slots(), step[0]] == _CODES[step[1]]
        rows = (~due).to(torch.uint8).argsort(stable=True)[: len(slots) * batch.most_rows_per_request]
        width = self._width(step, slots, batch.longest)
        for some in rows.split(max(self._elements_at_once // max(width, logits.shape[1]), 1)):
            before = logits.index_select(0, some)
            after = self._run(step[1], before, batch, some, width)
            if batch.most_rows_per_request > 1:
                after = after.where(due[some, None], before)
            logits.index_copy_(0, some, after)

    def _width(self, step: Step, slots: Slots, longest: int) -> int:
        """The one size that the stage's tensors need beside the vocabulary's, for these requests."""
        place, stage = step
        settings = self._host_settings[slots]
        if stage == "penalties":
            windows = settings[:, _COLUMNS["repeat_last_n"]]
            return longest if windows.min() < 0 else min(int(windows.max()), longest)
        if stage == "min_p":
            return min(int(settings[:, _COLUMNS["min_keep"]].max()), self._vocabulary_size)
        if (self._host_codes[slots, : place + 1] == _CODES["top_k"]).any(1).all():
            return min(int(settings[:, _COLUMNS["top_k"]].max()), self._vocabulary_size)
        return self._vocabulary_size

    def _run(self, stage: str, logits: Tensor, batch: Batch, rows: Tensor, width: int) -> Tensor:
        slots = batch.row_slots()[rows]
        settings = self._settings[slots]

        def column(name: str) -> Tensor:
            return settings[:, _COLUMNS[name], None].float()

        match stage:
            case "bias":
                return stages.bias(logits, self._bias_tokens[slots], self._bias_amounts[slots])
            case "penalties":
                back, lengths = torch.arange(width, device=logits.device), batch.lengths()[rows, None]
                seen = (back < lengths) & ((back < column("repeat_last_n")) | (column("repeat_last_n") < 0))
                in_output = back < lengths - batch.prompt_lengths()[rows, None]
                counted = seen & (in_output | (column("counts_prompt") > 0))
                tokens = batch.recent_tokens(rows, width).long().clamp(0, logits.shape[1] - 1)
                amounts = map(column, ("repeat_penalty", "presence_penalty", "frequency_penalty"))
                return stages.penalties(logits, tokens, seen, counted, *amounts)
            case "top_n_sigma":
                return stages.top_n_sigma(logits, column("top_n_sigma"))
            case "top_k":
                return stages.top_k(logits, column("top_k"), width)
            case "typ_p":
                return stages.typical(logits, column("typical_p"), column("min_keep"), width)
            case "top_p":
                return stages.top_p(logits, column("top_p"), column("min_keep"), width)
            case "min_p":
                return stages.min_p(logits, column("min_p"), column("min_keep"), width)
            case "xtc":
                chance = stages.chance(settings[:, _COLUMNS["chance_seed"]], batch.lengths()[rows])[:, None]
                return stages.xtc(
                    logits, column("xtc_probability"), column("xtc_threshold"), column("min_keep"), chance
                )
            case _:
                return stages.temperature(logits, column("temperature"))
