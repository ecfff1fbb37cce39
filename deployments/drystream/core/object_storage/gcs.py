"""A bucket of Google Cloud Storage."""

from collections.abc import Iterator
from pathlib import Path

from google.api_core.exceptions import Forbidden, NotFound, RetryError, Unauthorized
from google.auth.exceptions import DefaultCredentialsError, RefreshError
from google.cloud.storage import Client
from google.cloud.storage.retry import DEFAULT_RETRY
from runai_model_streamer_gcs.credentials.credentials import get_credentials

from drystream.errors import ConfigError

_RETRY = DEFAULT_RETRY.with_timeout(20)  # left alone, it tries for two minutes


class GcsBucket:
    def __init__(self, name: str) -> None:
        credentials = get_credentials().gcp_credentials()  # those of vLLM's loader
        self._bucket = Client(project=None, credentials=credentials).bucket(name)

    def checksums(self, prefix: str) -> Iterator[tuple[str, str]]:
        for blob in self._bucket.list_blobs(prefix=prefix, retry=_RETRY):
            yield blob.name, blob.crc32c

    def download(self, key: str, checksum: str, target: Path) -> None:
        blob = self._bucket.blob(key)
        blob.download_to_filename(target, retry=_RETRY)
        if blob.crc32c != checksum:
            raise ConfigError(f"{key} has changed")

    @staticmethod
    def cause_of(error: Exception) -> str:
        match error:
            case DefaultCredentialsError():
                return f"no credentials were found: {error}"
            case Unauthorized() | Forbidden() | RefreshError():
                return f"the credentials were refused: {error}"
            case NotFound():
                return f"there is no such bucket or object: {error.message}"
            case RetryError():
                return f"the endpoint does not answer: {error.cause}"
        return str(error)
