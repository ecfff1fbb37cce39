"""Gets the file of each image, within the limits."""

import asyncio
import hashlib
import math
import re
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pybase64

from drystream.config import LiveConfig
from drystream.core.image_files import Size, upright_size
from drystream.errors import RequestError, refuse, show
from drystream.gateway.images.links import fetch_all, is_link
from drystream.gateway.images.sent import SentImage

_DATA_URL = re.compile(r"\s*data:[^,]{0,256},", re.IGNORECASE)
# People's encoders wrap lines, use the alphabet for URLs, and drop the padding.
_TO_PLAIN_BASE64 = bytes.maketrans(b"-_", b"+/")
_NOT_DIGITS = b"= \t\r\n"
# Threads of their own, so that large images hold up no other request's body.
_READERS = ThreadPoolExecutor(2)


class ImageFile(NamedTuple):
    content: bytes
    digest: str
    size: Size


async def load(
    images: list[SentImage], config: LiveConfig, cache_salt: str | None
) -> dict[SentImage, ImageFile | RequestError]:
    """An image's own fault is returned. A limit on all of them together is raised."""
    if len(images) > config.max_images:
        config.enforce("max_images", images[config.max_images].field, len(images))
    fetched = await fetch_all(list(filter(is_link, images)), config)
    reading = _READERS.submit(_read_all, images, fetched, config, cache_salt)
    return await asyncio.wrap_future(reading)


def _read_all(
    images: list[SentImage],
    fetched: dict[SentImage, bytes | RequestError],
    config: LiveConfig,
    cache_salt: str | None,
) -> dict[SentImage, ImageFile | RequestError]:
    files: dict[SentImage, ImageFile | RequestError] = {}
    total_bytes = 0
    total_pixels = 0
    for image in images:
        try:
            file = _read(image, fetched.get(image), config, cache_salt)
        except RequestError as error:
            files[image] = error
            continue
        files[image] = file
        total_bytes += len(file.content)
        total_pixels += math.prod(file.size)
        config.enforce("max_total_image_bytes", image.field, total_bytes)
        config.enforce("max_total_image_pixels", image.field, total_pixels)
    return files


def _read(
    image: SentImage,
    fetched: bytes | RequestError | None,
    config: LiveConfig,
    cache_salt: str | None,
) -> ImageFile:
    if isinstance(fetched, RequestError):
        raise fetched
    content = _from_base64(image) if fetched is None else fetched
    config.enforce("max_image_bytes", image.field, len(content))
    size = upright_size(content, image.field)
    config.enforce("max_image_pixels", image.field, math.prod(size))
    # The salt keeps one key from timing whether another has sent this image.
    digest = hashlib.sha256(f"{cache_salt}:".encode())
    digest.update(content)
    return ImageFile(content, digest.hexdigest(), size)


def _from_base64(image: SentImage) -> bytes:
    """The declared type is often wrong, so only the file's own counts."""
    if not image.source:
        cause = "the image has neither data nor a URL, and drystream stores no files"
        raise refuse(image.field, cause)
    header = _DATA_URL.match(image.source)
    text = image.source[header.end() if header else 0 :].encode()
    digits = text.translate(_TO_PLAIN_BASE64, _NOT_DIGITS)
    try:
        return pybase64.b64decode(digits + b"=" * (-len(digits) % 4), validate=True)
    except ValueError:
        cause = f"{show(image.source)} is not a data URL, base64 or an http link"
        raise refuse(image.field, cause) from None
