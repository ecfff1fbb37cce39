"""drystream's public Python surface.

Every other module is private, except for two import paths: the builders in
`drystream.app` for Ray Serve, and `drystream.model:DryProcessor(V1)` for plain vLLM.
"""

from typing import TYPE_CHECKING

from drystream.errors import (
    ConfigError,
    DrystreamError,
    RequestError,
    ServerError,
    UnavailableError,
)
from drystream.events import Event, Finish, Reasoning, Text, ToolCall

if TYPE_CHECKING:
    from drystream.client import AsyncClient, Client

__all__ = [
    "AsyncClient",
    "Client",
    "ConfigError",
    "DrystreamError",
    "Event",
    "Finish",
    "Reasoning",
    "RequestError",
    "ServerError",
    "Text",
    "ToolCall",
    "UnavailableError",
]


def __getattr__(name: str) -> type:
    # Imported late, so that the GPU kernel loads on a machine without httpx.
    if name in ("AsyncClient", "Client"):
        from drystream import client

        return {"AsyncClient": client.AsyncClient, "Client": client.Client}[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
