"""Serves the playground: the files in `static/`, and a module that lists the stages.

Nothing here depends on the model or the settings.
"""

import json
from pathlib import Path
from urllib.parse import quote

from starlette.responses import RedirectResponse, Response
from starlette.types import Scope

from drystream.core.stages import SETTINGS

_FOLDER = Path(__file__).with_name("static")
_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}

_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self' data:",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # The browser then reads no string as HTML, so a model's output can only be text.
    "require-trusted-types-for 'script'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    # After an upgrade, old modules must not meet new ones.
    "Cache-Control": "no-cache",
}


def _read_files() -> dict[str, tuple[bytes, str]]:
    """Each file's content and media type, by its route.

    They are read up front, so no request's path ever reaches the file system.
    """
    files = {}
    for file in _FOLDER.iterdir():
        if media_type := _MEDIA_TYPES.get(file.suffix):
            files[f"/playground/{file.name}"] = (file.read_bytes(), media_type)
    files["/"] = files.pop("/playground/index.html")
    files["/playground/stages.js"] = (_stages_module(), _MEDIA_TYPES[".js"])
    return files


def _stages_module() -> bytes:
    labelled = [setting for setting in SETTINGS.values() if setting.label]
    controls = [{"name": each.name, "label": each.label} for each in labelled]
    return f"export const STAGE_CONTROLS = {json.dumps(controls)};".encode()


_FILES = _read_files()


def route_of(scope: Scope) -> str:
    """The request's path, without the prefix that the application is served under."""
    path: str = scope["path"]
    return path.removeprefix(scope.get("root_path", ""))


def page_response(scope: Scope) -> Response | None:
    """None if the request is not for one of the page's files."""
    if scope["method"] not in ("GET", "HEAD"):
        return None
    route = route_of(scope)
    if route == "":
        # The page's links are relative, so under a prefix its URL must end in a slash.
        last_segment = scope["path"].rpartition("/")[2]
        return RedirectResponse(f"./{quote(last_segment)}/")
    if route not in _FILES:
        return None
    content, media_type = _FILES[route]
    return Response(content, headers=_HEADERS, media_type=media_type)
