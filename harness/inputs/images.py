"""Images, and the parts that carry them in each dialect."""

import base64
import random
from io import BytesIO

from PIL import Image, ImageDraw

_COLOURS = ["red", "green", "blue", "black", "orange", "purple", "yellow"]


def picture(seed, width=64, height=64):
    """Shapes on white, which differ for each seed."""
    rng = random.Random(seed)
    image = Image.new("RGB", (width, height), "white")
    pen = ImageDraw.Draw(image)
    for _ in range(6):
        left, top = rng.randrange(width), rng.randrange(height)
        box = (left, top, left + width // 3, top + height // 3)
        rng.choice([pen.ellipse, pen.rectangle])(box, fill=rng.choice(_COLOURS))
    return image


def saved(image, kind="PNG", **options):
    file = BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def png(seed, width=64, height=64):
    return saved(picture(seed, width, height))


def data_url(file):
    return f"data:image/png;base64,{base64.b64encode(file).decode()}"


def openai_part(file_or_url):
    url = file_or_url if isinstance(file_or_url, str) else data_url(file_or_url)
    return {"type": "image_url", "image_url": {"url": url}}


def responses_part(file):
    return {"type": "input_image", "image_url": data_url(file), "detail": "auto"}


def anthropic_part(file):
    data = base64.b64encode(file).decode()
    source = {"type": "base64", "media_type": "image/png", "data": data}
    return {"type": "image", "source": source}


def asking(*files, text="What is this?"):
    """A user's message in OpenAI's chat."""
    parts = [*map(openai_part, files), {"type": "text", "text": text}]
    return {"role": "user", "content": parts}
