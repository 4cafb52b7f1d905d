"""The image benchmarks' readers, and the sweeps that ship for them."""

import os
import pickle
from pathlib import Path

import numpy as np
import pytest

from dasweep.config.loader import read_sweep
from dasweep.data.cache import prepare_task
from dasweep.data.datasets import BUILTIN_DOMAINS, cifar_stl, digits
from dasweep.errors import BadInput
from dasweep.loading import load_domain
from dasweep.preprocessing.config import InputConfig
from dasweep.preprocessing.fitting import TaskPreprocessor
from tests import dataset_files
from tests.commands import read_leaderboard, read_summary, run_locally

DATA_DIRECTORY = os.environ.get("DASWEEP_DATA")
needs_data = pytest.mark.skipif(not DATA_DIRECTORY, reason="needs the real files: set DASWEEP_DATA")
CIFAR = ["airplane", "automobile", "bird", "cat", "deer", "dog", None, "horse", "ship", "truck"]
STL = ["airplane", "bird", "automobile", "cat", "deer", "dog", "horse", None, "ship", "truck"]


@pytest.fixture(scope="module")
def official_directory(tmp_path_factory):
    dataset_files.write_all_datasets(directory := tmp_path_factory.mktemp("official"))
    return directory


@pytest.fixture
def official_files(official_directory, monkeypatch):
    monkeypatch.setenv("DASWEEP_DATA", str(official_directory))


def read_images(split):
    chunks = list(split.iterate_chunks())
    images = np.concatenate([chunk.content.items for chunk in chunks])
    return images, [label for chunk in chunks for label in chunk.labels.to_pylist()]


@pytest.mark.parametrize(
    ("name", "shape", "classes"),
    [
        ("mnist", (28, 28), range(10)),
        ("usps", (16, 16), range(10)),
        *((name, (32, 32, 3), range(10)) for name in ("svhn", "syn_numbers", "mnist_m")),
        ("cifar9", (32, 32, 3), CIFAR),
        ("stl9", (32, 32, 3), STL),
        *((name, (40, 40, 3), range(10)) for name in ("syn_signs", "gtsrb")),
    ],
)
def test_official_files_give_each_image_its_class(official_files, name, shape, classes):
    for split in filter(None, BUILTIN_DOMAINS[name]()):
        images, labels = read_images(split)
        assert images.shape[1:] == shape and images.dtype == np.uint8
        assert labels == [classes[image.max() // 5] for image in images]  # so GTSRB lost its frame
        assert None not in labels and len(set(labels)) >= 3


def test_file_is_decoded_once(official_files, monkeypatch):
    before = read_images(BUILTIN_DOMAINS["svhn"]().train)
    monkeypatch.setattr(digits, "_decode_matlab", None)
    np.testing.assert_equal(read_images(BUILTIN_DOMAINS["svhn"]().train), before)


def test_gtsrb_holds_out_whole_tracks(official_files, tmp_path):
    splits = BUILTIN_DOMAINS["gtsrb"]()
    data = TaskPreprocessor(InputConfig(), tmp_path, tmp_path)("task", splits.train, splits)
    task = prepare_task(data.source, data.source, data.preprocessor.shape, tmp_path, 1, 0.1)
    rows, labels = task.read_rows(task.source.held_out_path)
    assert labels.tolist() == [0] * 3 + [1] * 3 + [2] * 3
    assert len(np.unique(rows, axis=0)) == 9  # each of a track's three sizes, once


def test_cifar_batch_runs_no_code(tmp_path, monkeypatch):
    class ExecutablePickle:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    monkeypatch.setenv("DASWEEP_DATA", str(tmp_path))
    dataset_files.write_file(
        tmp_path / "cifar-10-batches-py" / "data_batch_1", pickle.dumps(ExecutablePickle())
    )
    with pytest.raises(BadInput, match="not the official file"):
        BUILTIN_DOMAINS["cifar9"]()
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["syn_numbers", "syn_signs", "mnist_m"])
def test_manual_download_names_its_url_and_path(name, tmp_path, monkeypatch):
    monkeypatch.setenv("DASWEEP_DATA", str(tmp_path))
    with pytest.raises(BadInput, match=f"download .* from http.*put it at {tmp_path}/{name}/"):
        BUILTIN_DOMAINS[name]()


def test_all_missing_datasets_are_named_at_once(tmp_path, monkeypatch):
    monkeypatch.setenv("DASWEEP_DATA", str(tmp_path))
    with pytest.raises(BadInput, match="SynthDigits.zip.*SynSigns.*Office-31"):
        load_domain(("syn_numbers", "syn_signs", "office31/dslr"))


def test_syn_numbers_is_read_from_its_zip_archive(official_directory, tmp_path, monkeypatch):
    files = {path.name: path.read_bytes() for path in official_directory.glob("syn_numbers/*")}
    dataset_files.write_file(tmp_path / "syn_numbers" / "SynthDigits.zip", files)
    monkeypatch.setenv("DASWEEP_DATA", str(tmp_path))
    assert read_images(BUILTIN_DOMAINS["syn_numbers"]().test)[1] == list(range(10)) * 3


def test_office31_classes_are_its_directory_names(tmp_path, monkeypatch):
    content = dataset_files.encode_image(np.zeros((8, 8, 3), np.uint8), "jpeg")
    for name in ("bike", "mug"):
        dataset_files.write_file(tmp_path / f"office31/dslr/images/{name}/frame_0001.jpg", content)
    monkeypatch.setenv("DASWEEP_DATA", str(tmp_path))
    assert BUILTIN_DOMAINS["office31/dslr"]().train.first_chunk.labels.to_pylist() == [
        "bike",
        "mug",
    ]


def test_urls_and_hashes_match_torchvision():
    from torchvision.datasets import CIFAR10, MNIST, STL10, SVHN, USPS

    for dataset_class, url in ((USPS, digits.USPS_URL), (SVHN, digits.SVHN_URL)):
        for expected, name, md5 in map(dataset_class.split_list.get, digits.PARTS):
            assert (f"{url}/{name}", digits.MD5[name]) == (expected, md5)
    assert dict(MNIST.resources).items() <= digits.MD5.items()
    for dataset_class, actual in (
        (CIFAR10, cifar_stl.CIFAR_ARCHIVE),
        (STL10, cifar_stl.STL_ARCHIVE),
    ):
        assert actual == (dataset_class.filename, dataset_class.url, f"md5:{dataset_class.tgz_md5}")


@needs_data
def test_real_files_agree_with_torchvision_and_with_each_other(monkeypatch):
    from torchvision.datasets import STL10, USPS

    expected = USPS(Path(DATA_DIRECTORY, "usps"), train=False)
    images, labels = read_images(BUILTIN_DOMAINS["usps"]().test)
    assert labels == expected.targets and abs(images.astype(int) - expected.data).max() <= 1
    assert (
        read_images(BUILTIN_DOMAINS["mnist_m"]().test)[1]
        == read_images(BUILTIN_DOMAINS["mnist"]().test)[1][:2000]
    )
    monkeypatch.setattr(STL10, "_check_integrity", lambda _: True)
    image, _ = STL10(DATA_DIRECTORY)[0]
    images, _ = read_images(BUILTIN_DOMAINS["stl9"]().train)
    assert abs(images[0] - np.float32(image.resize((32, 32)))).mean() < 4
    assert len(set(read_images(BUILTIN_DOMAINS["gtsrb"]().train)[1])) == 43
    assert set(read_images(BUILTIN_DOMAINS["cifar9"]().train)[1]) == set(filter(None, CIFAR))


@pytest.mark.parametrize("name", ["usps-mnist", "mnist-m", "digits", "objects", "signs"])
def test_shipped_sweep_runs_a_step_of_its_first_task(name, official_files, tmp_path):
    sweep, overrides = read_sweep(name), ["resources.workers=1", "ceiling=false", "input.size=16"]
    for group in sweep.groups:
        overrides += [
            f"methods.{group}.{k}" for k in ("trials=1", "train.steps=1", "train.batch_size=4")
        ]
    run_locally(name, *overrides, "--only", sweep.tasks[0], "--out", run := tmp_path / "run")
    rows = read_leaderboard(run)
    assert set(rows.status) == {"complete"} and len(rows) == len(sweep.groups)
    assert read_summary(run).target_accuracy.notna().all()
