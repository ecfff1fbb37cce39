"""Gets the file of each image, within the limits."""

import asyncio
import hashlib
import re
from typing import NamedTuple
from urllib.parse import unquote

import pybase64

from drystream.config import LiveConfig
from drystream.core.image_files import Size, upright_size
from drystream.errors import refuse, show
from drystream.gateway.images.links import fetch_all, is_link
from drystream.gateway.images.sent import SentImage

_DATA_URL = re.compile(r"\s*data:[^,]{0,256},", re.IGNORECASE)
# People's encoders wrap lines, use the alphabet for URLs, and drop the padding.
_TO_PLAIN_BASE64 = bytes.maketrans(b"-_", b"+/")
_NOT_DIGITS = b"= \t\r\n"


class ImageFile(NamedTuple):
    content: bytes
    digest: str
    size: Size


async def load(
    images: list[SentImage], config: LiveConfig, cache_salt: str | None
) -> list[ImageFile]:
    if len(images) > config.max_images:
        config.enforce("max_images", images[config.max_images].field, len(images))
    fetched = await fetch_all(list(filter(is_link, images)), config)
    return await asyncio.to_thread(_read_all, images, fetched, config, cache_salt)


def _read_all(
    images: list[SentImage],
    fetched: dict[SentImage, bytes],
    config: LiveConfig,
    cache_salt: str | None,
) -> list[ImageFile]:
    files = []
    total_bytes = 0
    for image in images:
        content = fetched[image] if image in fetched else _from_base64(image)
        total_bytes += len(content)
        config.enforce("max_image_bytes", image.field, len(content))
        config.enforce("max_total_image_bytes", image.field, total_bytes)
        size = upright_size(content, image.field)
        config.enforce("max_image_pixels", image.field, size.width * size.height)
        # The salt keeps one key from timing whether another has sent this image.
        digest = hashlib.sha256(f"{cache_salt}:".encode())
        digest.update(content)
        files.append(ImageFile(content, digest.hexdigest(), size))
    return files


def _from_base64(image: SentImage) -> bytes:
    """The declared type is often wrong, so only the file's own counts."""
    if not image.source:
        cause = "the image has neither data nor a URL, and drystream stores no files"
        raise refuse(image.field, cause)
    header = _DATA_URL.match(image.source)
    text = unquote(image.source[header.end() :] if header else image.source)
    digits = text.encode().translate(_TO_PLAIN_BASE64, _NOT_DIGITS)
    try:
        return pybase64.b64decode(digits + b"=" * (-len(digits) % 4), validate=True)
    except ValueError:
        cause = f"{show(image.source)} is not a data URL, base64 or an http link"
        raise refuse(image.field, cause) from None
