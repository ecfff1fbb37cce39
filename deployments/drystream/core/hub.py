"""Finds the files of a model or an adapter, in a folder, a bucket or on the hub."""

import json
import os
from pathlib import Path

from huggingface_hub import snapshot_download
from huggingface_hub.errors import (
    GatedRepoError,
    RepositoryNotFoundError,
    RevisionNotFoundError,
)

from drystream.core.messages import Json
from drystream.core.object_storage.prefix import Prefix, is_url
from drystream.errors import ConfigError, show

ADAPTER_SETTINGS = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"

_HUB_CAUSES: dict[type[Exception], str] = {
    GatedRepoError: "it is gated: accept its licence and set HF_TOKEN",
    RevisionNotFoundError: "the hub has no such revision",
    RepositoryNotFoundError: (
        "it is neither a folder nor a hub repository that HF_TOKEN can read"
    ),
}


def is_folder(name: str) -> bool:
    # Path.expanduser would raise for an unknown user.
    return Path(os.path.expanduser(name)).is_dir()  # noqa: PTH111


def fetch(setting: str, name: str, revision: str | None, files: list[str]) -> Path:
    """Gives a folder with those of `files` that exist.

    For a hub name or a URL, the folder is named after the revision.
    """
    if is_url(name):
        return Prefix(setting, name).fetch(revision, files)
    if "://" in name:
        raise ConfigError(f"{setting} {name}: only s3:// and gs:// URLs can be read")
    if is_folder(name):
        if revision:
            raise ConfigError(
                f"revision {show(revision)} does not apply to the folder {name}"
            )
        return Path(name).expanduser().absolute()
    if name.startswith(("/", ".", "~")) or name.count("/") > 1:
        raise ConfigError(f"{setting} {name}: no such folder")
    try:
        return Path(snapshot_download(name, revision=revision, allow_patterns=files))
    except Exception as error:  # the hub's errors share no base class
        source = show(name)
        if revision:
            source += f" at {show(revision)}"
        raise ConfigError(f"{setting} {source}: {_cause_of(error)}") from None


def _cause_of(error: Exception) -> str:
    if type(error) in _HUB_CAUSES:
        return _HUB_CAUSES[type(error)]
    one_line = " ".join(str(error).split())
    return one_line[:200]


def read_json(path: Path) -> Json:
    """Empty if there is no such file."""
    try:
        if not path.exists():
            return {}
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise ConfigError(f"{path}: {error}") from None


def fetch_adapter(path: str, revision: str | None) -> Path:
    return fetch("path", path, revision, [ADAPTER_SETTINGS, ADAPTER_WEIGHTS])
