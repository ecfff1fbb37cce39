"""Makes a chat's images ready for one model."""

from array import array
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from cachetools import LRUCache

from drystream.core.image_files import Size
from drystream.core.messages import Chat, Image, ImageJob, Job, Lane, Vision
from drystream.errors import LongPromptError, RequestError, refuse, show
from drystream.gateway.generation.dispatcher import Dispatcher
from drystream.gateway.generation.queue import Ticket
from drystream.gateway.images import sent
from drystream.gateway.images.loading import ImageFile, load
from drystream.gateway.images.sent import SentImage
from drystream.gateway.models.backend import CallContext
from drystream.gateway.output.warning import ReplyWarning, adaptations

_REMEMBERED_TOKENS = 2**22
# A client needs the count to know how much to drop, but each new size costs a replica.
_CONTEXTS_COUNTED = 2
_UNREADABLE = "[An image is left out here, because it cannot be read.]"


class ViewedChat(NamedTuple):
    chat: Chat
    """For the resolver, so its images have no files."""
    files: dict[str, bytes]
    """By digest."""
    warnings: list[ReplyWarning]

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
        """An agent cannot take back its history, so there a fault becomes a note."""
        newest = sent.newest_images(chat)
        if not vision:
            for each in newest:
                kind = f"parts of type {show(each.part_type)}"
                cause = f"{kind} are not supported, because this model reads only text"
                raise refuse(each.field, cause)
            return _viewed(chat, {}, {}, "the model reads only text")

        files = await load(sent.showable_images(chat), context.config, cache_salt)
        for each in newest:
            if isinstance(fault := files[each], RequestError):
                raise fault
        images: dict[SentImage, Image] = {}
        faults: dict[SentImage, RequestError] = {}
        counted = 0
        for each, file in files.items():
            if counted > _CONTEXTS_COUNTED * vision.context:
                raise _too_long(counted, vision)
            try:
                if isinstance(file, RequestError):
                    raise file
                images[each] = await self._measured(each, file, vision, lane, context)
                counted += len(images[each].tokens)
            except RequestError as fault:
                if each in newest:
                    raise
                faults[each] = fault
        return _viewed(chat, images, faults, "only users and tools can show images")

    async def _measured(
        self,
        sent_image: SentImage,
        file: ImageFile,
        vision: Vision,
        lane: Lane,
        context: CallContext,
    ) -> Image:
        image = Image(
            file.digest, sent_image.field, vision.placeholder, file=file.content
        )
        tokens = self._tokens.get((vision, file.size))
        if tokens is None:
            ticket = Ticket(context.queue, lane)
            dispatcher = Dispatcher(context, context.request_id, ticket)
            with ticket.in_flight():
                job = ImageJob(vision.model_identity, image, lane)
                tokens = array("i", (await dispatcher.result_of(job)).tokens)
            self._tokens[vision, file.size] = tokens
        return replace(image, tokens=tokens)


def _viewed(
    chat: Chat,
    images: dict[SentImage, Image],
    faults: dict[SentImage, RequestError],
    why_not_shown: str,
) -> ViewedChat:
    """Whatever is in neither `images` nor `faults` was never to be shown."""
    parts: dict[SentImage, Image | str] = {}
    warnings = []
    for each in sent.images_in(chat):
        if each in images:
            parts[each] = replace(images[each], file=b"")
        elif each in faults:
            parts[each] = _UNREADABLE
            warnings.append(f"{faults[each]}; it became a note")
        else:
            parts[each] = sent.note_for(each.part_type)
            field = each.field.partition("[")[0]
            kind = f"a part of type {show(each.part_type)}"
            warnings.append(f"{field}: {kind} became a note, because {why_not_shown}")
    return ViewedChat(
        sent.with_images(chat, parts.get),
        {image.digest: image.file for image in images.values()},
        adaptations(warnings),
    )


def _too_long(tokens: int, vision: Vision) -> LongPromptError:
    allowed = vision.context - 1
    message = (
        f"messages: its images are at least {tokens} tokens long, "
        f"but a context size of {vision.context} allows {allowed}"
    )
    return LongPromptError(message, "messages", tokens, allowed, vision.context)
