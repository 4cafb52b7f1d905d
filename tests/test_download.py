"""Downloads of built-in datasets, from a server on loopback."""

import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from dasweep.data.datasets.download import download_file
from dasweep.errors import Failure

CONTENT = "1 0:1 2:2.5\n"
DIGEST = hashlib.sha256(CONTENT.encode()).hexdigest()


@pytest.fixture
def file_url(tmp_path, monkeypatch):
    monkeypatch.setenv("DASWEEP_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "file").write_text(CONTENT)
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}/file"
        server.shutdown()


def test_missing_file_is_downloaded_once(file_url, tmp_path, capsys):
    for _ in range(2):
        path = download_file("set/file", file_url, DIGEST)
    assert path == tmp_path / "data" / "set" / "file" and path.read_text() == CONTENT
    assert capsys.readouterr().err.count("Downloading") == 1


def test_download_with_the_wrong_hash_is_not_kept(file_url, tmp_path, monkeypatch):
    monkeypatch.setattr("dasweep.data.datasets.download.RETRY_COUNT", 0)
    with pytest.raises(Failure, match="hash is wrong"):
        download_file("set/file", file_url, "0" * 64)
    assert not list((tmp_path / "data" / "set").iterdir())


def test_failed_download_is_retried(file_url, monkeypatch):
    statuses, handle_get = [503], SimpleHTTPRequestHandler.do_GET
    monkeypatch.setattr(
        SimpleHTTPRequestHandler,
        "do_GET",
        lambda handler: handler.send_error(statuses.pop()) if statuses else handle_get(handler),
    )
    path = download_file("set/file", file_url, DIGEST)
    assert path.read_text() == CONTENT and not statuses
