"""Has vLLM's processor turn images into pixels and tokens, each image only once.

vLLM caches a processed image in the engine, and here only notes that it has done so.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, cast

from vllm.inputs import MultiModalInput
from vllm.multimodal.cache.base import MultiModalCache
from vllm.multimodal.inputs import MultiModalKwargsItem
from vllm.v1.engine.async_llm import AsyncLLM

from drystream.core.image_files import MissingFilesError, decode
from drystream.core.messages import Image, Job
from drystream.errors import RequestError, refuse

_UNSENT_SHARE_OF_CACHE = 0.25
_DECODED_AT_ONCE = 2  # one that is processed, and the next


class ImageProcessor:
    def __init__(self, vllm: AsyncLLM) -> None:
        self._renderer = vllm.renderer
        self._decoding_turns = asyncio.Semaphore(_DECODED_AT_ONCE)
        config = vllm.model_config.multimodal_config
        gib = _UNSENT_SHARE_OF_CACHE * config.mm_processor_cache_gb if config else 0
        self._unsent = MultiModalCache.get_lru_cache(gib, MultiModalKwargsItem)
        """vLLM takes these for cached, but the engine has yet to get them."""

    async def tokens_of(self, image: Image) -> list[int]:
        prompt = await self._process(image.placeholder, [image])
        return prompt["prompt_token_ids"]

    async def prompt_of(self, job: Job) -> MultiModalInput:
        """Call `note_sent` once the engine has it."""
        pixels = {}
        if len(job.images) > 1 and self._renderer.mm_processor_cache:
            pixels = await self._process_each(job.images)
        prompt = await self._process(job.prompt, job.images)
        items = _pixels(prompt)
        for index, image in enumerate(job.images):
            items[index] = items[index] or pixels.get(image.digest)
        # Added only now, since the model may have written a placeholder itself.
        prompt["prompt_token_ids"] += job.kept
        if job.cache_salt:
            prompt["cache_salt"] = job.cache_salt
        return prompt

    def note_sent(self, images: Sequence[Image]) -> None:
        for image in images:
            self._unsent.pop(image.digest, None)

    async def _process_each(
        self, images: Sequence[Image]
    ) -> dict[str, MultiModalKwargsItem | None]:
        """One by one, since all of them may not fit in memory at their full size."""
        pixels: dict[str, MultiModalKwargsItem | None] = {}
        missing = []
        for image in images:
            try:
                alone = await self._process(image.placeholder, [image])
                pixels.setdefault(image.digest, _pixels(alone)[0])
            except MissingFilesError:
                missing.append(image.digest)
        if missing:
            raise MissingFilesError(*missing)
        return pixels

    async def _process(
        self, tokens: Sequence[int], images: Sequence[Image]
    ) -> MultiModalInput:
        if self._renderer.mm_processor_cache:
            with suppress(ValueError):  # a miss
                return await self._render(tokens, images, [None] * len(images))
        if missing := [image.digest for image in images if not image.file]:
            raise MissingFilesError(*missing)
        async with self._decoding_turns:
            pictures = [
                await asyncio.to_thread(decode, image.file, image.field)
                for image in images
            ]
            try:
                return await self._render(tokens, images, pictures)
            except Exception as error:  # each model's processor has its own
                raise _refusal(images, error.__cause__ or error) from None

    async def _render(
        self, tokens: Sequence[int], images: Sequence[Image], pictures: list[Any]
    ) -> MultiModalInput:
        request: Any = {
            "prompt_token_ids": list(tokens),
            "multi_modal_data": {"image": pictures},
            "multi_modal_uuids": {"image": [image.digest for image in images]},
        }
        (rendered,) = await self._renderer.render_cmpl_async([request])
        prompt = cast(MultiModalInput, rendered)
        items = _pixels(prompt)
        for index, image in enumerate(images):
            if item := items[index]:
                with suppress(ValueError):  # it is larger than the whole cache
                    self._unsent[image.digest] = item
            else:
                items[index] = self._unsent.get(image.digest)
        return prompt


def _pixels(prompt: MultiModalInput) -> list[MultiModalKwargsItem | None]:
    """None for an image that the engine has."""
    return cast(list[MultiModalKwargsItem | None], prompt["mm_kwargs"]["image"])


def _refusal(images: Sequence[Image], error: BaseException) -> RequestError:
    if len(images) == 1:
        return refuse(images[0].field, f"the model cannot take this image: {error}")
    return refuse("messages", f"the model cannot take these images: {error}")
