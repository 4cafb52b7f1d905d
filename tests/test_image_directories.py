"""Image directories, with system files, damaged files and mixed formats."""

import numpy as np
import pytest
from PIL import Image

from dasweep.data.images import decode_image
from dasweep.data.readers import image_directory
from dasweep.data.split import LabeledSplit
from dasweep.errors import BadInput
from dasweep.preprocessing.images import ImagePreprocessor


def write_image(path, image=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (image or Image.new("L", (20, 20))).save(path, **options)


def test_classes_are_directory_names_and_system_files_are_ignored(tmp_path, capsys):
    root = tmp_path / "amazon" / "images"
    for name in ("1/a.JPG", "10/a.png", "2/deep/a.png", "2/cut.png", "2/.ipynb_checkpoints/a.png"):
        write_image(root / name, Image.effect_noise((20, 20), 50))
    (root / "2/cut.png").write_bytes((root / "2/cut.png").read_bytes()[:200])
    for name in (".DS_Store", "1/Thumbs.db", "1/._a.JPG"):
        (root / name).write_text("clutter")
    chunk = LabeledSplit.from_file(tmp_path / "amazon").first_chunk
    assert chunk.labels.to_pylist() == ["1", "10", "2"]
    assert chunk.passthrough_columns["file"].to_pylist() == [
        "images/1/a.JPG",
        "images/10/a.png",
        "images/2/deep/a.png",
    ]
    assert capsys.readouterr().err.count("2/cut.png") == 1


def test_every_image_mode_decodes_to_the_same_upright_pixels(tmp_path):
    image = Image.fromarray(np.repeat(np.uint8([[0, 255], [255, 255]]), 20, 0).repeat(30, 1))
    exif = Image.Exif()
    exif[0x0112] = 6
    write_image(tmp_path / "grey.png", image)
    write_image(tmp_path / "palette.gif", image.convert("P").resize((30, 20)))
    write_image(tmp_path / "deep.png", Image.fromarray(np.asarray(image).astype(np.uint16) * 257))
    write_image(tmp_path / "exif.jpg", image.rotate(90, expand=True).convert("RGB"), exif=exif)
    black = Image.new("RGBA", image.size)
    black.putalpha(image.point(lambda value: 255 - value))
    write_image(tmp_path / "clear.png", black)
    chunk = LabeledSplit.from_file(tmp_path).first_chunk
    pixels = ImagePreprocessor.fit([chunk.content], None, False)
    assert pixels.shape == (60, 60, 3) and chunk.labels.null_count == 5
    corners = pixels(chunk.content).reshape(5, 60, 60, 3)[:, 10::40, 10::40, 0] > 127
    assert corners.tolist() == [[[False, True], [True, True]]] * 5


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ([], "without images"),
        (["train/a/1.png", "test/a/1.png"], "splits, not"),
        (["a.png"], "at most"),
    ],
)
def test_invalid_directory_is_refused(tmp_path, names, message, monkeypatch):
    monkeypatch.setattr(image_directory, "MAX_PIXELS", 399)
    for name in names:
        write_image(tmp_path / name)
    with pytest.raises(BadInput, match=message):
        list(LabeledSplit.from_file(tmp_path).iterate_chunks())


def test_every_skipped_file_is_counted(tmp_path):
    for name in ("a/1.avif", "a/2.jfif", "b/1.png"):
        write_image(tmp_path / name)
    for name in ("a/3.heic", "b/2.heic", "b/3.png"):
        (tmp_path / name).write_text("not decodable")
    chunk = LabeledSplit.from_file(tmp_path).first_chunk
    assert chunk.labels.to_pylist() == ["a", "a", "b"]
    assert chunk.notes == {
        ".heic file(s) left out: not an image format": 2,
        "unreadable image(s) left out": 1,
    }


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [
        (np.float32, 0, 1),
        (np.float32, -1000, 3000),
        (np.int32, 0, 255),
        (np.int32, 0, 10**6),
        (np.uint16, 0, 4095),
        (np.uint16, 30_000, 30_500),
    ],
)
def test_high_bit_depth_image_keeps_its_contrast(tmp_path, dtype, low, high):
    ramp = np.linspace(low, high, 256)[None].astype(dtype)
    write_image(tmp_path / "a.tif", Image.fromarray(ramp))
    np.testing.assert_allclose(np.asarray(decode_image(tmp_path / "a.tif"))[0], range(256), atol=1)


def test_pillow_image_is_rotated_by_its_exif_tag(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    write_image(tmp_path / "a.jpg", Image.new("L", (30, 20)), exif=exif)
    with Image.open(tmp_path / "a.jpg") as image:
        assert decode_image(image).size == (20, 30)
