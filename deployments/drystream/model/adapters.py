"""Loads a LoRA adapter when a job first names it.

Left to itself, vLLM would load it in the middle of a step, where a bad file kills the
engine and every stream.
"""

import asyncio
import itertools
from collections import defaultdict

from cachetools import LRUCache
from vllm.lora.request import LoRARequest
from vllm.v1.engine.async_llm import AsyncLLM
from vllm.v1.engine.exceptions import EngineDeadError

from drystream.config.lora import is_in_the_text_layers
from drystream.core.hub import fetch_adapter
from drystream.core.messages import Adapter
from drystream.errors import ConfigError, UnavailableError, show

_LONGEST_SHOWN_ERROR = 300


class AdapterLoader:
    def __init__(self, vllm: AsyncLLM) -> None:
        self._vllm = vllm
        self._config = vllm.vllm_config.lora_config
        self._ids: dict[Adapter, int] = defaultdict(itertools.count(1).__next__)
        # Fewer than the workers keep, so what is listed here is still there.
        most_loads = self._config.max_loras if self._config else 1
        self._loads: LRUCache[Adapter, asyncio.Task[LoRARequest]] = LRUCache(most_loads)

    async def request_for(self, adapter: Adapter) -> LoRARequest:
        if self._config is None:
            # A model restarts for its first adapter, and the resolver is back sooner.
            raise UnavailableError("the model is being replaced")
        load = self._loads.get(adapter)
        if load is None or (load.done() and load.exception()):
            load = asyncio.create_task(self._load(adapter))
            self._loads[adapter] = load
        return await asyncio.shield(load)  # other requests may be waiting for it too

    async def _load(self, adapter: Adapter) -> LoRARequest:
        folder = await asyncio.to_thread(fetch_adapter, adapter.path, adapter.revision)
        # vLLM keys a cached prefix by this name.
        name = f"{adapter.path}@{adapter.revision or adapter.changed_at}"
        request = LoRARequest(name, self._ids[adapter], str(folder))
        try:
            await self._vllm.add_lora(request)
            await self._check_that_it_applies(request.lora_int_id)
        except EngineDeadError:
            raise
        except Exception as error:  # the engine's process sends back only the text
            # Otherwise a second try would find it loaded.
            await self._vllm.remove_lora(request.lora_int_id)
            reason = str(error)[:_LONGEST_SHOWN_ERROR]
            raise ConfigError(f"the adapter cannot be loaded: {reason}") from None
        return request

    async def _check_that_it_applies(self, adapter_id: int) -> None:
        """Otherwise its requests would get the base model's replies."""
        workers: list[dict[str, bool]] = await self._vllm.collective_rpc(
            "drystream_modules_in_use", args=(adapter_id,)
        )
        # In a pipeline, each worker has only some of the layers.
        is_of_use = any(any(worker.values()) for worker in workers)
        for module in workers[0]:
            is_skipped = all(worker.get(module) is False for worker in workers)
            if is_skipped and (is_in_the_text_layers(module) or not is_of_use):
                raise ConfigError(f"the model has no module {show(module)} to adapt")
