"""Reads an image's file. The gateway looks at its header, and the model decodes it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BytesIO
from typing import NamedTuple

from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile

from drystream.errors import DrystreamError, refuse

# Pillow knows dozens more, and runs other programs for some.
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF")
_QUARTER_TURNS = (5, 6, 7, 8)  # EXIF's orientations that swap width and height
_16_BITS_TO_8 = 1 / 256
_END_OF_JPEG = b"\xff\xd9"
_READS_OF_ANY_FILE = 1024
_BYTES_FOR_A_READ = 64


class MissingFilesError(DrystreamError):
    """A replica asks for the job again, with the files that have these digests."""

    @property
    def digests(self) -> set[str]:
        return set(self.args)


class _FewReads(BytesIO):
    """Pillow reads a header in Python, so megabytes of padding would take seconds."""

    def __init__(self, file: bytes) -> None:
        super().__init__(file)
        self._reads_left = _READS_OF_ANY_FILE + len(file) // _BYTES_FOR_A_READ

    def read(self, size: int | None = -1) -> bytes:
        self._reads_left -= 1
        if self._reads_left < 0:
            raise OSError("it consists of too many small parts")
        return super().read(size)


class Size(NamedTuple):
    width: int
    height: int


def upright_size(file: bytes, field: str) -> Size:
    """It decodes no pixel, but finds most files that are damaged or cut off."""
    stream = _FewReads(file)
    with _opened(stream, field) as picture:
        is_jpeg = isinstance(picture, JpegImageFile)
        if is_jpeg and file.find(_END_OF_JPEG, stream.tell()) < 0:
            raise OSError("it is cut off")
        size = Size(*picture.size)
        if _orientation(picture) in _QUARTER_TURNS:
            size = Size(size.height, size.width)
        picture.verify()
    return size


def decode(file: bytes, field: str) -> Image.Image:
    """The first frame, upright and in RGB, with white behind what is transparent."""
    with _opened(BytesIO(file), field) as opened:
        picture: Image.Image = opened
        orientation = _orientation(picture)
        picture.load()
        if orientation:
            with suppress(Exception):  # it turns the picture, and then rewrites EXIF
                ImageOps.exif_transpose(picture, in_place=True)
        if picture.mode == "I;16":  # converting would clip it
            picture = picture.point(lambda value: value * _16_BITS_TO_8)
        if not picture.has_transparency_data:
            return picture.convert("RGB")
        picture = picture.convert("RGBA")
        page = Image.new("RGB", picture.size, "white")
        page.paste(picture, mask=picture)
        return page


def _orientation(picture: Image.Image) -> object:
    with suppress(Exception):  # damaged EXIF does not spoil the pixels
        # A PNG's own method would decode it, to look behind the pixels too.
        return Image.Image.getexif(picture).get(ExifTags.Base.Orientation)
    return None


@contextmanager
def _opened(stream: BytesIO, field: str) -> Iterator[Image.Image]:
    try:
        yield Image.open(stream, formats=_FORMATS)
    except UnidentifiedImageError:
        cause = "it is not a PNG, JPEG, WebP or GIF image"
        raise refuse(field, cause) from None
    except Image.DecompressionBombError:
        raise refuse(
            field, "the image has too many pixels (max_image_pixels)"
        ) from None
    except Exception as error:  # Pillow's errors share no base class
        raise refuse(field, f"the image is damaged: {error}") from None
