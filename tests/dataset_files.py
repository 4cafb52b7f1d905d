"""Small files in each image benchmark's official layout. Brightness encodes the class."""

import bz2
import gzip
import io
import pickle
import struct
import tarfile
import zipfile

import numpy as np
from PIL import Image
from scipy.io import savemat

ROW_COUNT = 30


def make_shaded_images(labels, *shape):
    """Noise about a level of five times the label."""
    noise = np.random.default_rng(0).integers(5, size=(len(labels), *shape))
    return (noise + 5 * np.reshape(labels, (-1, *[1] * len(shape)))).astype(np.uint8)


def encode_image(image, file_format):
    Image.fromarray(image).save(buffer := io.BytesIO(), file_format)
    return buffer.getvalue()


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            for name, data in content.items():
                archive.writestr(name, data)
    elif path.name.endswith(".tar.gz"):
        with tarfile.open(path, "w:gz") as archive:
            for name, data in content.items():
                member = tarfile.TarInfo(name)
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
    else:
        path.write_bytes(content)


def write_all_datasets(directory):
    labels = np.arange(ROW_COUNT) % 10
    for part in ("train", "t10k"):
        images = (
            struct.pack(">4i", 2051, ROW_COUNT, 28, 28)
            + make_shaded_images(labels, 28, 28).tobytes()
        )
        write_file(directory / f"MNIST/raw/{part}-images-idx3-ubyte.gz", gzip.compress(images))
        digits = struct.pack(">2i", 2049, ROW_COUNT) + bytes(labels.tolist())
        write_file(directory / f"MNIST/raw/{part}-labels-idx1-ubyte.gz", gzip.compress(digits))
    lines = [
        f"{label + 1} " + " ".join(f"{i}:{value / 127.5 - 1:.6f}" for i, value in enumerate(row, 1))
        for label, row in zip(labels, make_shaded_images(labels, 256), strict=True)
    ]
    for name in ("usps.bz2", "usps.t.bz2"):
        write_file(directory / "usps" / name, bz2.compress("\n".join(lines).encode()))

    color_images, mnist_m, stl = make_shaded_images(labels, 32, 32, 3), {}, {}
    for part in ("train", "test"):
        svhn = np.where(labels, labels, 10)
        for name, y in ((f"svhn/{part}", svhn), (f"syn_numbers/synth_{part}", labels)):
            savemat(
                buffer := io.BytesIO(), {"X": np.moveaxis(color_images, 0, -1), "y": y[:, None]}
            )
            write_file(directory / f"{name}_32x32.mat", buffer.getvalue())
        root = f"mnist_m/mnist_m_{part}"
        mnist_m |= {
            f"{root}/{i:08}.png": encode_image(image, "png") for i, image in enumerate(color_images)
        }
        listing = "".join(f"{i:08}.png {label}\n" for i, label in enumerate(labels))
        mnist_m[f"{root}_labels.txt"] = listing.encode()
        stl[f"stl10_binary/{part}_X.bin"] = make_shaded_images(labels, 3, 96, 96).tobytes()
        stl[f"stl10_binary/{part}_y.bin"] = bytes((labels + 1).tolist())
    write_file(directory / "mnist_m/mnist_m.tar.gz", mnist_m)
    write_file(directory / "stl10_binary.tar.gz", stl)
    batch = pickle.dumps(
        {"data": make_shaded_images(labels, 3072), "labels": labels.tolist()}, protocol=4
    )
    names = ("data_batch_1", "test_batch")
    write_file(
        directory / "cifar-10-python.tar.gz", {f"cifar-10-batches-py/{n}": batch for n in names}
    )
    _write_signs(directory, labels)


def _write_signs(directory, labels):
    signs = {
        f"train/{i}.png": encode_image(x, "png")
        for i, x in enumerate(make_shaded_images(labels, 40, 40, 3))
    }
    listing = "".join(f"train/{i}.png {label} 0\n" for i, label in enumerate(labels))
    signs["train_labelling.txt"] = listing
    write_file(
        directory / "syn_signs/synthetic_data.zip",
        {f"synthetic_data/{k}": v for k, v in signs.items()},
    )

    def make_framed_sign(label, size):
        image = np.pad(
            make_shaded_images([label], size, size, 3)[0],
            [(4, 4), (6, 6), (0, 0)],
            constant_values=255,
        )
        annotation = f"{size + 12};{size + 8};6;4;{size + 5};{size + 3};{label}\r\n"
        return encode_image(image, "ppm"), annotation

    header, train, test = "Filename;Width;Height;Roi.X1;Roi.Y1;Roi.X2;Roi.Y2;ClassId\r\n", {}, {}
    test_annotations = header
    for label in range(3):
        root, rows = f"GTSRB/Final_Training/Images/{label:05}", header
        for track, frame in np.ndindex(10, 3):
            name = f"{track:05}_{frame:05}.ppm"
            train[f"{root}/{name}"], row = make_framed_sign(label, 20 + frame)
            rows += f"{name};{row}"
        train[f"{root}/GT-{label:05}.csv"] = rows
        test[f"GTSRB/Final_Test/Images/{label:05}.ppm"], row = make_framed_sign(label, 50)
        test_annotations += f"{label:05}.ppm;{row}"
    write_file(directory / "gtsrb/GTSRB_Final_Training_Images.zip", train)
    write_file(directory / "gtsrb/GTSRB_Final_Test_Images.zip", test)
    write_file(directory / "gtsrb/GTSRB_Final_Test_GT.zip", {"GT-final_test.csv": test_annotations})
