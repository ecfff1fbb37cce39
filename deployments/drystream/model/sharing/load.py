"""How full an engine is, for the autoscaler and the routers."""

from typing import Any

from vllm.v1.metrics.stats import SchedulerStats

_TARGET_CACHE_USE = 0.8
_FULL_CACHE_USE = 0.9
_FULL_WITH_A_QUEUE = 0.5
# A queue of prompts says that one engine is too few, but not how many would do.
_MOST_PRESSURE_OF_WAITING = 2


class LoadMeter:
    """One of vLLM's stat loggers. It keeps what the scheduler said last."""

    def __init__(self) -> None:
        self._stats = SchedulerStats()

    def record(
        self, scheduler_stats: SchedulerStats | None, *_: Any, **__: Any
    ) -> None:
        self._stats = scheduler_stats or self._stats

    def log(self) -> None: ...

    def log_engine_initialized(self) -> None: ...

    def pressure(self, seats: int) -> float:
        """How many such engines its work needs."""
        stats = self._stats
        waiting = stats.num_waiting_reqs + stats.num_skipped_waiting_reqs
        requests = stats.num_running_reqs + waiting
        needs = [stats.kv_cache_usage / _TARGET_CACHE_USE, requests / seats]
        if waiting:
            to_run_them_all = requests / max(stats.num_running_reqs, 1)
            needs.append(min(to_run_them_all, _MOST_PRESSURE_OF_WAITING))
        return max(needs)

    @property
    def is_full(self) -> bool:
        """A few long prompts can leave a cache half empty, and no room for the next."""
        use = self._stats.kv_cache_usage
        has_queue = self._stats.num_waiting_reqs > 0
        return use >= (_FULL_WITH_A_QUEUE if has_queue else _FULL_CACHE_USE)
