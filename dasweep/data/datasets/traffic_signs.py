"""Traffic signs: GTSRB (Stallkamp et al., 2011) and SynSigns (Moiseev et al., 2013)."""

import csv
from functools import partial
from pathlib import Path, PurePosixPath

import numpy as np

from dasweep.data.datasets.download import download_file, find_data_file, require_manual_download
from dasweep.data.datasets.image_cache import (
    DecodedArrays,
    decode_image,
    load_cached_split,
    read_archive_members,
    resize_images,
)
from dasweep.data.split import DomainSplits

SIZE = 40
GTSRB_URL = "https://sid.erda.dk/public/archives/daaeac0d7ce1152aea9b61d9f1e19370"
# The authors' page is gone. This thread links to an archived copy of it, and to a mirror.
SYN_SIGNS_URL = "https://github.com/wogong/pytorch-dann/issues/11"
MD5 = {
    "GTSRB_Final_Training_Images.zip": "f33fd80ac59bff73c82d25ab499e03a3",
    "GTSRB_Final_Test_Images.zip": "c7e4e6327067d32654124b0fe9e82185",
    "GTSRB_Final_Test_GT.zip": "fe31e9c9270bbcd7b84b7f21a9d9d9e5",
}
PARTS = {"train": r"\d{5}/(\d+_\d+\.ppm|GT-\d+\.csv)", "test": r"\d{5}\.ppm|GT-final_test\.csv"}


def load_gtsrb() -> DomainSplits:
    """Return GTSRB, cropped to the signs: 40 × 40, color. A track of frames is a group."""
    if archive := find_data_file("gtsrb/GTSRB.tar.gz"):
        paths = [archive]
    elif unpacked := find_data_file("gtsrb/GTSRB/Final_Training"):
        paths = [unpacked.parents[1]]
    else:
        paths = [
            download_file(f"gtsrb/{k}", f"{GTSRB_URL}/{k}", f"md5:{md5}") for k, md5 in MD5.items()
        ]
    return DomainSplits(
        *(
            load_cached_split(f"gtsrb-{k}", partial(_decode_gtsrb, v), *paths)
            for k, v in PARTS.items()
        )
    )


def load_syn_signs() -> DomainSplits:
    """Return SynSigns, which has no test split: 40 × 40, color."""
    description = f"SynSigns (synthetic_data.zip) from {SYN_SIGNS_URL}"
    path = require_manual_download(
        description, "syn_signs/synthetic_data.zip", "syn_signs/synthetic_data"
    )
    return DomainSplits(load_cached_split("syn_signs", _decode_syn_signs, path))


def _decode_gtsrb(pattern: str, *paths: Path) -> DecodedArrays:
    files = read_archive_members(pattern, *paths)
    rows = {
        str(PurePosixPath(name).with_name(row["Filename"])): row
        for name in sorted(files)
        if name.endswith(".csv")
        for row in csv.DictReader(files[name].decode().splitlines(), delimiter=";")
    }
    signs = []
    for name, row in rows.items():
        left, top, right, bottom = (int(row[f"Roi.{edge}"]) for edge in ("X1", "Y1", "X2", "Y2"))
        signs.append(decode_image(files[name]).crop((left, top, right + 1, bottom + 1)))
    tracks = [name.split("_")[0] for name in rows]  # the frames of a track show one sign
    return {
        "images": resize_images(signs, SIZE),
        "labels": np.array([row["ClassId"] for row in rows.values()], int),
        "groups": np.unique(tracks, return_inverse=True)[1],
    }


def _decode_syn_signs(path: Path) -> DecodedArrays:
    files = read_archive_members(r"train/[^/.]+\.png|train_labelling\.txt", path)
    fields = files["train_labelling.txt"].decode().split()  # path, class and one more field
    images = resize_images((decode_image(files[name]) for name in fields[::3]), SIZE)
    return {"images": images, "labels": np.array(fields[1::3], int)}
