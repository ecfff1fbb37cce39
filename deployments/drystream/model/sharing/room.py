"""Whether requests fit in the engine's batch, and preempting others until they do."""

import time
from collections import Counter
from collections.abc import Iterable
from typing import Any

from vllm.v1.request import Request


class Room:
    """A request needs a seat, blocks of the KV cache, and a slot for its adapter."""

    def __init__(self, scheduler: Any) -> None:
        self.seats: int = scheduler.max_num_active_reqs
        self.cache_tokens: int = scheduler.cache_config.kv_cache_size_tokens
        self._scheduler = scheduler
        self._step_tokens: int = scheduler.max_num_scheduled_tokens

    def fits(self, newcomers: list[Request]) -> bool:
        scheduler = self._scheduler
        if not self._has_seats_and_slots([*scheduler.running, *newcomers]):
            return False
        blocks: int = sum(map(scheduler._request_remaining_blocks, newcomers))
        if _tokens(newcomers) > self._step_tokens:
            # Prompts that grew side by side into the same room would evict each other.
            blocks += scheduler._inflight_prefill_reserved_blocks()
        return blocks <= self.spare_blocks()

    def spare_blocks(self) -> int:
        """The free blocks, less those that the running replies are about to take."""
        scheduler = self._scheduler
        free: int = scheduler.kv_cache_manager.block_pool.get_num_free_blocks()
        block_size: int = scheduler.cache_config.block_size
        growth: int = len(scheduler.running) * (1 + scheduler.num_spec_tokens)
        return free - growth // block_size

    def make_for(self, request: Request, giving_way: list[Request]) -> None:
        """Preempts as vLLM does when its cache is full. They go on later, unchanged."""
        scheduler = self._scheduler
        staying = [request, *set(scheduler.running).difference(giving_way)]
        would_fit = _tokens(staying) <= self.cache_tokens
        if not (would_fit and self._has_seats_and_slots(staying)):
            return
        for other in self._vacating_a_slot_first(giving_way, staying):
            if self.fits([request]):
                return
            frees_at_once = scheduler._request_blocks_can_be_freed(other)
            scheduler.running.remove(other)
            scheduler._preempt_request(
                other, time.monotonic(), scheduler.requires_kv_delivery
            )
            if not frees_at_once:  # with a KV connector, only the next step can tell
                return

    def _vacating_a_slot_first(
        self, giving_way: list[Request], staying: list[Request]
    ) -> list[Request]:
        if self._has_slots([*giving_way, *staying]):
            return giving_way
        users = Counter(_adapters(giving_way))
        least_used = min(users.keys() - _adapters(staying), key=users.__getitem__)
        return sorted(giving_way, key=lambda each: _adapters([each]) != [least_used])

    def _has_seats_and_slots(self, batch: list[Request]) -> bool:
        return len(batch) <= self.seats and self._has_slots(batch)

    def _has_slots(self, batch: list[Request]) -> bool:
        adapters = set(_adapters(batch))
        return not adapters or len(adapters) <= self._scheduler.lora_config.max_loras


def _adapters(requests: Iterable[Request]) -> list[int]:
    return [each.lora_request.lora_int_id for each in requests if each.lora_request]


def _tokens(requests: Iterable[Request]) -> int:
    return sum(each.num_tokens for each in requests)
