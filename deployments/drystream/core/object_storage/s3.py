"""A bucket of S3, or of a server with its API."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import boto3
from botocore import UNSIGNED
from botocore.config import Config
from botocore.exceptions import ClientError, NoCredentialsError

from drystream.errors import ConfigError

_REFUSED = (401, 403)


class S3Bucket:
    def __init__(self, name: str) -> None:
        self._name = name
        config = Config(connect_timeout=10, retries={"mode": "standard"})
        # vLLM's loader reads these two, and we must find what it will find.
        if os.environ.get("RUNAI_STREAMER_S3_USE_VIRTUAL_ADDRESSING") == "0":
            config = config.merge(Config(s3={"addressing_style": "path"}))
        if os.environ.get("RUNAI_STREAMER_S3_UNSIGNED") == "1":
            config = config.merge(Config(signature_version=UNSIGNED))
        # The default session is not safe to share among threads.
        self._client = boto3.Session().client("s3", config=config)

    def checksums(self, prefix: str) -> Iterator[tuple[str, str]]:
        paginator = self._client.get_paginator("list_objects_v2")
        for page in paginator.paginate(Bucket=self._name, Prefix=prefix):
            for entry in page.get("Contents", []):
                yield entry["Key"], entry["ETag"].strip('"')

    def download(self, key: str, checksum: str, target: Path) -> None:
        reply = self._client.get_object(Bucket=self._name, Key=key)
        with reply["Body"] as body, target.open("wb") as file:
            shutil.copyfileobj(body, file)
        if reply["ETag"].strip('"') != checksum:
            raise ConfigError(f"{key} has changed")

    @staticmethod
    def cause_of(error: Exception) -> str:
        if isinstance(error, NoCredentialsError):
            return (
                "no credentials were found; "
                "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or use a role"
            )
        if isinstance(error, ClientError):
            if error.response["Error"].get("Code") == "NoSuchBucket":
                return "there is no such bucket"
            if error.response["ResponseMetadata"]["HTTPStatusCode"] in _REFUSED:
                return f"the credentials were refused: {error}"
        return str(error)
