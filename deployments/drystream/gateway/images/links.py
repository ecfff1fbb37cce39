"""Fetches images, and only from the hosts that the operator has listed."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing
from functools import cache

import httpx

from drystream.config import LiveConfig
from drystream.errors import RequestError, refuse, show
from drystream.gateway.images.sent import SentImage

_MOST_REDIRECTS = 5
_MOST_CONNECTIONS = 8
_DEFAULT_PORTS = {"http": 80, "https": 443}
# A compressed body could unpack to any size.
_HEADERS = {"accept-encoding": "identity", "user-agent": "drystream"}
_tls_context = cache(httpx.create_ssl_context)


def is_link(image: SentImage) -> bool:
    return image.source[:16].lstrip().lower().startswith(("http:", "https:"))


async def fetch_all(
    images: list[SentImage], config: LiveConfig
) -> dict[SentImage, bytes | RequestError]:
    if not images:
        return {}
    limits = httpx.Limits(max_connections=_MOST_CONNECTIONS)
    async with httpx.AsyncClient(
        headers=_HEADERS, verify=_tls_context(), limits=limits, timeout=None
    ) as client:
        fetcher = _Fetcher(client, config)
        files = await asyncio.gather(*map(fetcher.fetch, images))
    return dict(zip(images, files, strict=True))


class _Fetcher:
    def __init__(self, client: httpx.AsyncClient, config: LiveConfig) -> None:
        self._client = client
        self._config = config
        self._total_bytes = 0

    async def fetch(self, image: SentImage) -> bytes | RequestError:
        seconds = self._config.image_timeout
        try:
            async with (
                asyncio.timeout(seconds),
                aclosing(await self._get(image)) as got,
            ):
                return await self._read(image, got.aiter_raw())
        except RequestError as error:
            return error
        except TimeoutError:
            cause = f"it took over {seconds:g} s (image_timeout)"
        except httpx.HTTPStatusError as error:
            cause = f"the answer was {error.response.status_code}"
        except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
            cause = type(error).__name__
        return refuse(image.field, f"{show(image.source)} cannot be fetched: {cause}")

    async def _get(self, image: SentImage) -> httpx.Response:
        """httpx would follow a redirect to any host, and read its body to any size."""
        request = self._client.build_request("GET", image.source.strip())
        for _ in range(1 + _MOST_REDIRECTS):
            self._require_listed(image, request.url)
            response = await self._client.send(request, stream=True)
            if response.is_success:
                return response
            await response.aclose()
            if response.next_request is None:
                response.raise_for_status()
            assert response.next_request
            request = response.next_request
        raise httpx.TooManyRedirects("")

    def _require_listed(self, image: SentImage, url: httpx.URL) -> None:
        if not 0 <= (url.port or 0) < 2**16:
            raise httpx.InvalidURL("")
        host = url.raw_host.decode()
        if ":" in host:
            host = f"[{host}]"
        names = (host, f"{host}:{url.port or _DEFAULT_PORTS.get(url.scheme)}")
        for listed in self._config.image_hosts:
            is_wildcard = listed.startswith("*")
            if any(
                x.endswith(listed[1:]) if is_wildcard else x == listed for x in names
            ):
                return
        raise refuse(
            image.field,
            f"the link leads to {show(host)}, which is not among the server's "
            "image_hosts; send the image as a data URL",
        )

    async def _read(self, image: SentImage, parts: AsyncIterator[bytes]) -> bytes:
        file = bytearray()
        async for part in parts:
            file += part
            self._total_bytes += len(part)
            self._config.enforce("max_image_bytes", image.field, len(file))
            self._config.enforce(
                "max_total_image_bytes", image.field, self._total_bytes
            )
        return bytes(file)
