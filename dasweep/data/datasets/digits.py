"""Digits: MNIST (LeCun et al., 1998), USPS (Hull, 1994), SVHN (Netzer et al., 2011), and
SynNumbers and MNIST-M (Ganin and Lempitsky, 2015).
"""

import gzip
import io
from functools import partial
from pathlib import Path

import numpy as np

from dasweep.data.datasets.download import download_file, require_manual_download
from dasweep.data.datasets.image_cache import (
    DecodedArrays,
    decode_image,
    load_cached_split,
    read_archive_members,
    resize_images,
)
from dasweep.data.split import DomainSplits

MNIST_URL = "https://ossci-datasets.s3.amazonaws.com/mnist"
USPS_URL = "https://www.csie.ntu.edu.tw/~cjlin/libsvmtools/datasets/multiclass"
SVHN_URL = "http://ufldl.stanford.edu/housenumbers"
GANIN_URL = "http://yaroslav.ganin.net"
MD5 = {
    "train-images-idx3-ubyte.gz": "f68b3c2dcbeaaa9fbdd348bbdeb94873",
    "train-labels-idx1-ubyte.gz": "d53e105ee54ea40749a09fcbcd1e9432",
    "t10k-images-idx3-ubyte.gz": "9fb629c4189551a2d022fa330f9573f3",
    "t10k-labels-idx1-ubyte.gz": "ec29112dd5afa0611ce80d1b7f02629c",
    "usps.bz2": "ec16c51db3855ca6c91edd34d0e9b197",
    "usps.t.bz2": "8ea070ee2aca1ac39742fdd1ef5ed118",
    "train_32x32.mat": "e26dedcc434d2e4c54c9b2d4a06d8373",
    "test_32x32.mat": "eb5a983be6a315427106f1b164d9cef3",
}
PARTS = ("train", "test")


def load_mnist() -> DomainSplits:
    """Return MNIST: 28 × 28, gray."""

    def download_part(part: str) -> list[Path]:
        names = f"{part}-images-idx3-ubyte.gz", f"{part}-labels-idx1-ubyte.gz"
        return [_download_verified_file("MNIST/raw", MNIST_URL, name) for name in names]

    return DomainSplits(
        *(
            load_cached_split(f"mnist-{part}", _decode_idx, *download_part(part))
            for part in ("train", "t10k")
        )
    )


def load_usps() -> DomainSplits:
    """Return USPS: 16 × 16, gray."""
    names = "usps.bz2", "usps.t.bz2"
    return DomainSplits(
        *(
            load_cached_split(name, _decode_libsvm, _download_verified_file("usps", USPS_URL, name))
            for name in names
        )
    )


def load_svhn() -> DomainSplits:
    """Return the cropped digits of SVHN: 32 × 32, color."""
    files = {part: _download_verified_file("svhn", SVHN_URL, f"{part}_32x32.mat") for part in PARTS}
    return DomainSplits(
        *(load_cached_split(f"svhn-{part}", _decode_matlab, file) for part, file in files.items())
    )


def load_syn_numbers() -> DomainSplits:
    """Return SynNumbers, from its archive or its two unpacked files: 32 × 32, color."""
    path = require_manual_download(
        f"SynNumbers (SynthDigits.zip) from {GANIN_URL}",
        "syn_numbers/SynthDigits.zip",
        "syn_numbers/synth_train_32x32.mat",
    )
    splits = []
    for part in PARTS:
        name = f"synth_{part}_32x32"
        if path.suffix == ".zip":
            splits.append(load_cached_split(name, partial(_decode_zipped_matlab, name), path))
        else:
            splits.append(load_cached_split(name, _decode_matlab, path.with_stem(name)))
    return DomainSplits(*splits)


def load_mnist_m() -> DomainSplits:
    """Return MNIST-M: 32 × 32, color."""
    path = require_manual_download(f"MNIST-M from {GANIN_URL}", "mnist_m/mnist_m.tar.gz", "mnist_m")
    return DomainSplits(
        *(
            load_cached_split(f"mnist_m-{part}", partial(_decode_mnist_m, part), path)
            for part in PARTS
        )
    )


def _download_verified_file(directory: str, url: str, name: str) -> Path:
    return download_file(f"{directory}/{name}", f"{url}/{name}", f"md5:{MD5[name]}")


def _decode_idx(images: Path, labels: Path) -> DecodedArrays:
    def read_values(path: Path, header_size: int) -> np.ndarray:
        return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header_size)

    return {"images": read_values(images, 16).reshape(-1, 28, 28), "labels": read_values(labels, 8)}


def _decode_libsvm(path: Path) -> DecodedArrays:
    from sklearn.datasets import load_svmlight_file  # slow to import

    rows, labels = load_svmlight_file(path, n_features=256, zero_based=False)
    pixels = ((rows.toarray() + 1) * 127.5).round().astype(np.uint8)
    return {"images": pixels.reshape(-1, 16, 16), "labels": labels.astype(int) - 1}


def _decode_zipped_matlab(name: str, path: Path) -> DecodedArrays:
    files = read_archive_members(rf"{name}\.mat", path)
    return _decode_matlab(io.BytesIO(files[f"{name}.mat"]))


def _decode_matlab(file: Path | io.BytesIO) -> DecodedArrays:
    from scipy.io import loadmat

    arrays = loadmat(file)  # SVHN calls the digit 0 "10"
    return {
        "images": np.moveaxis(arrays["X"], -1, 0),
        "labels": arrays["y"].ravel().astype(int) % 10,
    }


def _decode_mnist_m(part: str, path: Path) -> DecodedArrays:
    files = read_archive_members(rf"mnist_m_{part}(/\d+\.png|_labels\.txt)", path)
    fields = files[f"mnist_m_{part}_labels.txt"].decode().split()
    images = resize_images(
        (decode_image(files[f"mnist_m_{part}/{name}"]) for name in fields[::2]), 32
    )
    return {"images": images, "labels": np.array(fields[1::2], int)}
