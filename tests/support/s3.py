"""A bucket on moto, on loopback, or on the store that POPETL_TEST_S3_URL names: http://KEY:SECRET@host:port."""

import os
import socket
import subprocess
import sys
import uuid
from contextlib import closing, contextmanager
from urllib.parse import unquote, urlsplit

import boto3
import pytest
from botocore.config import Config

from tests.support.servers import free_port
from tests.support.workspace import eventually

# Nothing may look for an instance's keys, or use this account's.
ENVIRONMENT = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
}


@contextmanager
def moto(**environment):
    """Gives its URL."""
    address = "127.0.0.1", free_port()
    start = [sys.executable, "-m", "moto.server", "-H", address[0], "-p", str(address[1])]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}

    def is_listening():
        assert process.poll() is None, 'moto did not start: pip install "moto[server]"'
        with socket.socket() as probe:
            return probe.connect_ex(address) == 0

    with subprocess.Popen(start, env={**os.environ, **ENVIRONMENT, **environment}, **quiet) as process:
        try:
            eventually(is_listening)
            yield f"http://dummy-key:dummy-s3cr3t@{address[0]}:{address[1]}"
        finally:
            process.kill()


def endpoint_of(server):
    parts = urlsplit(server)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"


class Bucket:
    """A new bucket, as boto3 sees it."""

    def __init__(self, server):
        parts = urlsplit(server)
        self.name = f"popetl-test-{uuid.uuid4().hex[:12]}"
        # As a connection takes them.
        self.options = {
            "endpoint": endpoint_of(server),
            "region": "us-east-1",
            "access_key": unquote(parts.username or "dummy-key"),
            "secret_key": unquote(parts.password or "dummy-s3cr3t"),
        }
        self.client = self.client_of("s3")
        self.client.create_bucket(Bucket=self.name)

    def client_of(self, service):
        return boto3.client(
            service,
            endpoint_url=self.options["endpoint"],
            region_name=self.options["region"],
            aws_access_key_id=self.options["access_key"],
            aws_secret_access_key=self.options["secret_key"],
            config=Config(s3={"addressing_style": "path"}),
        )

    def connection(self, prefix="", **options):
        return {"type": "file", "folder": f"s3://{self.name}/{prefix}", **self.options, **options}

    def put(self, key, content):
        self.client.put_object(Bucket=self.name, Key=key, Body=content)

    def get(self, key):
        return self.client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def _listed(self):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.name)
        return [held["Key"] for page in pages for held in page.get("Contents", [])]

    def keys(self):
        """Without the markers of folders, which pyarrow leaves where it deletes."""
        return [key for key in self._listed() if not key.endswith("/")]

    def uploads(self):
        """Those in parts that were begun and not completed."""
        return self.client.list_multipart_uploads(Bucket=self.name).get("Uploads", [])

    def close(self):
        for upload in self.uploads():
            self.client.abort_multipart_upload(Bucket=self.name, Key=upload["Key"], UploadId=upload["UploadId"])
        for key in self._listed():
            self.client.delete_object(Bucket=self.name, Key=key)
        self.client.delete_bucket(Bucket=self.name)
        self.client.close()


@pytest.fixture(scope="session")
def s3_server():
    with pytest.MonkeyPatch.context() as patch:
        for name, value in ENVIRONMENT.items():
            patch.setenv(name, value)
        if url := os.environ.get("POPETL_TEST_S3_URL"):
            yield url
        else:
            with moto() as url:
                yield url


@pytest.fixture
def bucket(s3_server):
    with closing(Bucket(s3_server)) as made:
        yield made
