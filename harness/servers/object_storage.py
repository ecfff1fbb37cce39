"""Buckets on loopback, and the variables that lead every client to them alone."""

import base64
import json
import os
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest import mock
from urllib.parse import parse_qs, unquote, urlsplit

import boto3
import google_crc32c
from moto.server import ThreadedMotoServer

BUCKET = "models"


class Bucket:
    def upload(self, folder, prefix):
        """Gives the folder's URL."""
        for file in folder.rglob("*"):
            if file.is_file():
                self.put(f"{prefix}/{file.relative_to(folder)}", file.read_bytes())
        return f"{self.scheme}://{BUCKET}/{prefix}"


class S3(Bucket):
    """moto's server."""

    scheme = "s3"

    def __init__(self, endpoint):
        self.variables = {
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "AWS_EC2_METADATA_DISABLED": "true",
            "RUNAI_STREAMER_S3_USE_VIRTUAL_ADDRESSING": "0",
        }
        with mock.patch.dict(os.environ, self.variables):
            self._client = boto3.Session().client("s3", endpoint_url=endpoint)
        self._client.create_bucket(Bucket=BUCKET)

    def put(self, key, content):
        self._client.put_object(Bucket=BUCKET, Key=key, Body=content)

    def delete(self, key):
        self._client.delete_object(Bucket=BUCKET, Key=key)


@contextmanager
def s3():
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    try:
        yield S3(f"http://127.0.0.1:{server.get_host_and_port()[1]}")
    finally:
        server.stop()


class Gcs(Bucket):
    """Only the two calls of Google's JSON API that list and download."""

    scheme = "gs"

    def __init__(self, endpoint, objects):
        self.variables = {
            "STORAGE_EMULATOR_HOST": endpoint,
            "RUNAI_STREAMER_GCS_USE_ANONYMOUS_CREDENTIALS": "true",
            "NO_GCE_CHECK": "true",
        }
        self.put, self.delete = objects.__setitem__, objects.pop


def _crc32c(content):
    return base64.b64encode(google_crc32c.Checksum(content).digest()).decode()


class _GcsHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        url, objects = urlsplit(self.path), self.server.objects
        bucket, _, key = url.path.partition("/b/")[2].partition("/o")
        key = unquote(key.removeprefix("/"))
        if bucket == "private":
            self._reply(403, b'{"error": {"message": "No access."}}')
        elif bucket != BUCKET or (key and key not in objects):
            self._reply(404, b'{"error": {"message": "Not found."}}')
        elif key:
            self._reply(200, objects[key])
        else:
            prefix = parse_qs(url.query).get("prefix", [""])[0]
            items = [
                {"name": name, "crc32c": _crc32c(content)}
                for name, content in objects.items()
                if name.startswith(prefix)
            ]
            self._reply(200, json.dumps({"items": items}).encode())

    def _reply(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("X-Goog-Hash", f"crc32c={_crc32c(body)}")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@contextmanager
def gcs():
    with ThreadingHTTPServer(("127.0.0.1", 0), _GcsHandler) as server:
        server.objects = {}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield Gcs(f"http://127.0.0.1:{server.server_port}", server.objects)
        finally:
            server.shutdown()
