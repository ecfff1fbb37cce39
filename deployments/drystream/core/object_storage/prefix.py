"""The objects under a URL, as a folder with a revision.

Objects can be overwritten, and a bucket has no commits. So a digest of their checksums
stands for one, and a node that finds other objects refuses them.
"""

import hashlib
import json
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from huggingface_hub import constants

from drystream.errors import ConfigError, show

if TYPE_CHECKING:
    from drystream.core.object_storage.gcs import GcsBucket
    from drystream.core.object_storage.s3 import S3Bucket

Checksums = dict[str, str]
"""By each file's path under the prefix."""

_URL = re.compile(r"(?P<scheme>s3|gs)://(?P<bucket>[^/]*)/?(?P<path>.*)", re.I | re.S)
_REVISION = re.compile(r"files-[0-9a-f]{16}")
# Other objects, such as a README or a training run's checkpoints, may come and go.
# The numbered folders are sentence-transformers' modules. No match can hold a `..`.
_MODEL_FILE = re.compile(
    r"(additional_chat_templates/|\d\d?_\w+/)?"
    r"[^/]+\.(json|jinja|model|tiktoken|txt|py|safetensors)"
    r"|\d\d?_\w+/pytorch_model\.bin"
)
_LONGEST_SHOWN_ERROR = 300


def is_url(name: str) -> bool:
    return bool(_URL.match(name))


class Prefix:
    def __init__(self, setting: str, url: str) -> None:
        """`setting` is the one that names it, for errors."""
        parts = _URL.match(url)
        assert parts
        self._setting = setting
        self._scheme = parts["scheme"].lower()
        self._bucket_name = parts["bucket"]
        path = parts["path"].rstrip("/")
        # Without the slash, `llama` would also have the files of `llama-2`.
        self._key_prefix = f"{path}/" if path else ""
        self.url = f"{self._scheme}://{self._bucket_name}/{path}".rstrip("/")
        if not self._bucket_name:
            raise ConfigError(f"{setting} {url}: it names no bucket")

    def revision(self, expected: str | None) -> str:
        """That of the objects as they are now. It raises if it is not `expected`."""
        return _revision_of(self._list(expected))

    def fetch(self, revision: str | None, patterns: list[str]) -> Path:
        """Gives a folder, named after the revision, with the files that match.

        What this node has of a given revision is used without asking the bucket.
        """
        checksums = self._known(revision) or self._list(revision)
        folder = self._cache / _revision_of(checksums)
        for name, checksum in checksums.items():
            is_wanted = any(fnmatchcase(name, pattern) for pattern in patterns)
            if is_wanted and not (folder / name).exists():
                self._download(name, checksum, folder)
        return folder

    @property
    def _cache(self) -> Path:
        digest = hashlib.sha256(self.url.encode()).hexdigest()[:16]
        return Path(constants.HF_ASSETS_CACHE, "drystream", digest).absolute()

    def _known(self, revision: str | None) -> Checksums:
        file = self._cache / f"{revision}.json"
        if revision and _REVISION.fullmatch(revision) and file.exists():
            return dict(json.loads(file.read_bytes()))
        return {}

    def _list(self, expected: str | None) -> Checksums:
        if expected and not _REVISION.fullmatch(expected):
            raise ConfigError(
                f"{self._revision_setting} {show(expected)} does not apply to "
                f"{self.url}, which has no branches or commits"
            )
        checksums = {}
        with self._explained():
            for key, checksum in self._bucket.checksums(self._key_prefix):
                name = key.removeprefix(self._key_prefix)
                if _MODEL_FILE.fullmatch(name):
                    checksums[name] = checksum
        if not checksums:
            raise self._error(
                "the bucket has no such folder, or no model's files in it"
            )
        revision = _revision_of(checksums)
        if expected and revision != expected:
            raise self._error(
                f"its files have changed since {expected}; "
                f"to serve the new ones, set {self._revision_setting} to {revision}"
            )
        with (
            self._explained(),
            _written_at_once(self._cache / f"{revision}.json") as file,
        ):
            file.write_text(json.dumps(checksums))
        return checksums

    def _download(self, name: str, checksum: str, folder: Path) -> None:
        try:
            with self._explained(), _written_at_once(folder / name) as file:
                self._bucket.download(self._key_prefix + name, checksum, file)
        except ConfigError:
            self._list(expected=folder.name)  # if they have changed, it says what to do
            raise

    @property
    def _revision_setting(self) -> str:
        return "tokenizer_revision" if self._setting == "tokenizer" else "revision"

    @cached_property
    def _bucket(self) -> "S3Bucket | GcsBucket":
        return self._bucket_class()(self._bucket_name)

    def _bucket_class(self) -> "type[S3Bucket | GcsBucket]":
        """Imported late: the clients are slow to load, and come only with vLLM."""
        try:
            if self._scheme == "s3":
                from drystream.core.object_storage.s3 import S3Bucket

                return S3Bucket
            from drystream.core.object_storage.gcs import GcsBucket

            return GcsBucket
        except ImportError as error:
            raise self._error(
                f"{error}; install drystream with its gpu or cpu extra"
            ) from None

    @contextmanager
    def _explained(self) -> Iterator[None]:
        bucket_class = self._bucket_class()
        try:
            yield
        except Exception as error:  # the clients' errors share no base class
            cause = " ".join(bucket_class.cause_of(error).split())
            raise self._error(cause[:_LONGEST_SHOWN_ERROR]) from None

    def _error(self, cause: str) -> ConfigError:
        return ConfigError(f"{self._setting} {self.url}: {cause}")


def _revision_of(checksums: Checksums) -> str:
    listing = json.dumps(checksums, sort_keys=True)
    return f"files-{hashlib.sha256(listing.encode()).hexdigest()[:16]}"


@contextmanager
def _written_at_once(target: Path) -> Iterator[Path]:
    """Other processes fetch the same files, and must never find half of one."""
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield partial
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
