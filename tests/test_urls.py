"""URLs are parsed, and lose their credentials, without any access."""

import pickle
from pathlib import Path

import pytest

from dasweep.data.saved_inputs import save_source
from dasweep.storage.remote_path import format_location, get_local_path, parse_path
from dasweep.storage.urls import redact_urls


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("s3://bucket/a b#c/d=1/", "s3://bucket/a b#c/d=1"),
        ("s3://key:se/cr+et@bucket/run", "s3://bucket/run"),
        ("sftp://user:se@cret@host:22/run", "sftp://host:22/run"),
        ("sftp://user@host/run", "sftp://user@host/run"),
        ("https://token@host/a.csv", "https://host/a.csv"),
        ("https://host:8080/a@b.csv?Signature=a:b@c", "https://host:8080/a@b.csv"),
    ],
)
def test_path_prints_without_credentials(url, expected):
    path = parse_path(url)
    assert str(path) == f"{path}" == expected
    assert repr(path) == f"RemotePath({expected!r})"


def test_message_loses_only_the_credentials_of_its_urls():
    message = "override 'train=https://host/a.csv?sig=1': see https://host/help/"
    assert redact_urls(message) == "override 'train=https://host/a.csv': see https://host/help/"


def test_pickled_path_keeps_its_credentials_and_has_a_separate_cache():
    path = parse_path("s3://key:se/cret@bucket/run?region=here") / "file"
    restored = pickle.loads(pickle.dumps(path))
    assert format_location(restored) == "s3://key:se%2Fcret@bucket/run/file?region=here"
    assert get_local_path(restored) != get_local_path(path)


def test_parent_references_stay_inside_the_cache():
    root = parse_path("s3://bucket")
    assert get_local_path(root / "run/../../../file") == get_local_path(root) / "file"


@pytest.mark.parametrize(("text", "expected"), [("file:///a%20b", "/a b"), ("C://a", "C://a")])
def test_local_locations_are_plain_paths(text, expected):
    assert parse_path(text) == Path(expected)


@pytest.mark.parametrize("url", ["s3://bucket/run", "file:///run"])
def test_url_in_a_path_object_is_still_that_url(url):
    assert parse_path(Path(url)) == parse_path(str(Path(url))) == parse_path(url)


def test_list_of_urls_is_files_with_a_label_name_and_texts_with_labels(tmp_path):
    urls = ["s3://bucket/a.csv", "s3://bucket/b.csv"]
    assert list(map(str, save_source(urls, "label", tmp_path).paths)) == urls
    assert save_source(urls, ["spam", "ham"], tmp_path).paths[0].parent == tmp_path
