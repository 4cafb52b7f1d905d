"""An S3-compatible server on loopback, for the drills and the tests."""

import json
import logging
from pathlib import Path
from typing import Any

from moto.core import DEFAULT_ACCOUNT_ID
from moto.s3.models import s3_backends
from moto.server import ThreadedMotoServer

BUCKET = "bucket"


class S3Server:
    """Serves the bucket `BUCKET` from a thread of this process.

    The methods that take an `s3://` URL reach the objects directly, without dasweep or a client.
    """

    def __init__(self) -> None:
        logging.getLogger("werkzeug").setLevel(logging.CRITICAL)
        self.port = 0
        self.start()
        self._backend = s3_backends[DEFAULT_ACCOUNT_ID]["aws"]
        self._backend.create_bucket(BUCKET, "us-east-1")

    @property
    def environment(self) -> dict[str, str]:
        """The variables that direct a client to this server, and to no other address."""
        return {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.port}",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ACCESS_KEY_ID": "environment-access-key",
            "AWS_SECRET_ACCESS_KEY": "environment-secret-key",
        }

    def start(self) -> None:
        """Accept connections. After `stop`, the port and the objects are the same."""
        self._server = ThreadedMotoServer("127.0.0.1", self.port, verbose=False)
        self._server.start()
        self.port = self._server.get_host_and_port()[1]

    def stop(self) -> None:
        """Refuse connections."""
        self._server.stop()

    def set_denied_actions(self, actions: list[str]) -> None:
        """Make the bucket's policy deny `actions`, such as `s3:PutObject`, on its objects."""
        statement = {"Effect": "Deny", "Action": actions, "Resource": f"arn:aws:s3:::{BUCKET}/*"}
        self._backend.put_bucket_policy(BUCKET, json.dumps({"Statement": [statement]}).encode())

    def list_objects(self, url: str) -> dict[str, Any]:
        """Return the objects below `url` by name. Each has a `value` and a `last_modified`."""
        objects, prefix = self._backend.get_bucket(BUCKET).keys, f"{_get_key(url)}/"
        keys = [key for key in list(objects) if key.startswith(prefix) and not key.endswith("/")]
        return {key.removeprefix(prefix): item for key in keys if (item := objects.get(key))}

    def upload_directory(self, directory: Path, url: str) -> str:
        """Copy the files below `directory` to `url`, and return `url`."""
        for path in filter(Path.is_file, directory.rglob("*")):
            key = f"{_get_key(url)}/{path.relative_to(directory)}"
            self._backend.put_object(BUCKET, key, path.read_bytes())
        return url

    def download_directory(self, url: str, directory: Path) -> Path:
        """Copy the objects below `url` to `directory`, and return `directory`."""
        for name, item in self.list_objects(url).items():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_bytes(item.value)
        return directory


def _get_key(url: str) -> str:
    return url.removeprefix(f"s3://{BUCKET}/")
