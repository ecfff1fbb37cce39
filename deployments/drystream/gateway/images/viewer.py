"""Makes a chat's images ready for one model."""

from array import array
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from cachetools import LRUCache

from drystream.core.image_files import Size
from drystream.core.messages import Chat, Image, ImageJob, Job, Lane, Vision
from drystream.gateway.generation.dispatcher import Dispatcher
from drystream.gateway.generation.queue import Ticket
from drystream.gateway.images import sent
from drystream.gateway.images.loading import load
from drystream.gateway.models.backend import CallContext
from drystream.gateway.output.warning import ReplyWarning

_REMEMBERED_TOKENS = 2**22


class ViewedChat(NamedTuple):
    chat: Chat
    """For the resolver, so its images have no files."""
    files: dict[str, bytes] = {}
    """By digest."""
    warnings: Sequence[ReplyWarning] = ()

    def with_files(self, job: Job) -> Job:
        images = [replace(each, file=self.files[each.digest]) for each in job.images]
        return replace(job, images=images)


class Viewer:
    """The resolver needs each image's tokens, which only the model's processor knows.

    They depend on the image's size alone, so a replica is asked once for each size.
    """

    def __init__(self) -> None:
        self._tokens: LRUCache[tuple[Vision, Size], Sequence[int]] = LRUCache(
            _REMEMBERED_TOKENS, getsizeof=len
        )

    async def view(
        self,
        chat: Chat,
        vision: Vision | None,
        lane: Lane,
        cache_salt: str | None,
        context: CallContext,
    ) -> ViewedChat:
        if not vision:
            sent.refuse_newest_images(chat)
        left_out = dict(sent.left_out(chat, model_sees=bool(vision)))
        warnings = list(dict.fromkeys(left_out.values()))
        chat = sent.with_images(
            chat,
            lambda each: sent.note_for(each.part_type) if each in left_out else each,
        )
        if not vision:
            return ViewedChat(chat, warnings=warnings)

        sent_images = sent.images_in(chat)
        files = await load(sent_images, context.config, cache_salt)
        ticket = Ticket(context.queue, lane)
        dispatcher = Dispatcher(context, context.request_id, ticket)
        shown = {}
        for sent_image, file in zip(sent_images, files, strict=True):
            image = Image(file.digest, sent_image.field, vision.placeholder)
            tokens = self._tokens.get((vision, file.size))
            if tokens is None:
                job = ImageJob(
                    vision.model_identity, replace(image, file=file.content), lane
                )
                with ticket.in_flight():
                    tokens = array("i", (await dispatcher.result_of(job)).tokens)
                self._tokens[vision, file.size] = tokens
            shown[sent_image] = replace(image, tokens=tokens)
        contents = {file.digest: file.content for file in files}
        return ViewedChat(sent.with_images(chat, shown.get), contents, warnings)
