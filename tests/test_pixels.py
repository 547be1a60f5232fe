import io
import struct
import zlib

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms
from torchvision.datasets import ImageFolder

from cardfast.data.pixels import Preparation, Unreadable, to_pixels
from cardfast.training.batches import load
from pictures import encoded, make_folder, picture, read, reasons

AS_IS = Preparation(32)


def quadrants(size=(64, 48)):
    corners = np.array([[[250, 0, 0], [0, 250, 0]], [[0, 0, 250], [250, 250, 250]]], np.uint8)
    return Image.fromarray(corners).resize(size, Image.Resampling.NEAREST)


def distance(source, expected=None):
    return np.abs(to_pixels(source, AS_IS).astype(int) - to_pixels(expected or quadrants(), AS_IS)).mean()


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "BMP", "GIF", "MPO"])
def test_formats_are_decoded_by_content(format):
    assert distance(encoded(quadrants(), format)) < 8


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF"])
@pytest.mark.parametrize(("tag", "stored"), [(3, "ROTATE_180"), (6, "ROTATE_90"), (2, "FLIP_LEFT_RIGHT")])
def test_orientation(format, tag, stored):
    exif = Image.Exif()
    exif[0x0112] = tag
    content = encoded(quadrants().transpose(Image.Transpose[stored]), format, exif=exif.tobytes())
    assert distance(content) < 8 and distance(Image.open(io.BytesIO(content))) < 8


@pytest.mark.parametrize(("mode", "format"), [("CMYK", "JPEG"), ("CMYK", "TIFF"), ("P", "PNG"), ("RGBA", "PNG")])
def test_modes(mode, format):
    assert distance(encoded(quadrants().convert(mode), format)) < 8


@pytest.mark.parametrize("format", ["GIF", "TIFF", "WEBP", "PNG", "MPO"])
def test_the_first_frame(format):
    assert distance(encoded(quadrants(), format, save_all=True, append_images=[quadrants().rotate(180)])) < 8


@pytest.mark.parametrize("format", ["PNG", "TIFF", "PPM"])
@pytest.mark.parametrize(("level", "expected"), [(1000, 4), (20000, 78), (65535, 255)])
def test_sixteen_bits_are_scaled(format, level, expected):
    content = encoded(Image.fromarray(np.full((8, 8), level, np.uint16)), format)
    assert (to_pixels(content, AS_IS) == expected).all()


@pytest.mark.parametrize("ink", [0, 255])
@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_a_drawing_on_transparency_survives(ink, mode):
    image = Image.new("RGBA", (32, 32), (ink, ink, ink, 0))
    image.paste((ink, ink, ink, 255), (0, 0, 16, 32))
    pixels = to_pixels(encoded(image.convert(mode)), AS_IS)
    assert (pixels[:, :16] == ink).all() and (pixels[:, 16:] == 128).all()


def test_transparency_of_four_bit_grey():
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    parts = {
        b"IHDR": struct.pack(">IIBBBBB", 2, 1, 4, 0, 0, 0, 0),
        b"tRNS": b"\0\x0f",
        b"IDAT": zlib.compress(b"\0\x0f"),
    }
    content = b"\x89PNG\r\n\x1a\n" + b"".join(chunk(*part) for part in [*parts.items(), (b"IEND", b"")])
    assert to_pixels(content, AS_IS)[0, [0, -1], 0].tolist() == [0, 128]


@pytest.mark.parametrize("format", ["PNG", "JPEG"])
def test_every_kind_of_source_gives_the_same_pixels(tmp_path, format):
    (path := tmp_path / "image").write_bytes(encoded(picture(size=(400, 300)), format))
    opened = Image.open(path)
    for source in (str(path), path.read_bytes(), opened, io.BytesIO(path.read_bytes())):
        assert (to_pixels(source, AS_IS) == to_pixels(path, AS_IS)).all()
    array = np.asarray(opened)
    assert opened.size == (400, 300)
    for source in (array, array / 255, torch.tensor(array).permute(2, 0, 1)):
        assert distance(source, path) <= (0 if format == "PNG" else 2)


def test_an_array_of_unknown_scale_is_refused():
    with pytest.raises(Unreadable, match="between 0 and 1"):
        to_pixels(np.full((8, 8, 3), -2.0), AS_IS)


def test_a_huge_image_is_refused_from_its_header():
    header = b"IHDR" + struct.pack(">IIBBBBB", 25_000, 25_000, 8, 0, 0, 0, 0)
    content = encoded(picture())
    with pytest.raises(Unreadable, match="400 megapixels"):
        to_pixels(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:], AS_IS)


def test_unreadable_files_are_named_until_there_are_too_many(tmp_path, cli):
    make_folder(tmp_path)
    jpeg, png = encoded(picture(size=(200, 200)), "JPEG"), encoded(picture())
    broken = {
        "cut.jpg": jpeg[: len(jpeg) // 2],
        "page.jpg": b"<html>",
        "empty.jpg": b"",
        "bit.png": png[:-14] + b"??" + png[-12:],
    }
    for name, content in broken.items():
        (tmp_path / "bar" / name).write_bytes(content)
    (tmp_path / "bar/no suffix").write_bytes(jpeg)
    for _ in ("cold", "cached"):
        images = read(tmp_path)
        assert set(reasons(images)) == {f"bar/{name}" for name in broken} and len(images.names) == 31
    for number in range(6):
        (tmp_path / f"disc/{number}.png").write_bytes(b"")
    assert cli("train", tmp_path).refused("10 of 35", "unreadable")


def test_one_colour_image_among_grey_keeps_its_colour(tmp_path):
    for file in make_folder(tmp_path, {"": 20}).rglob("*.png"):
        Image.open(file).convert("L").convert("RGB").save(file)
    assert read(tmp_path).preparation.grey
    picture().save(tmp_path / "bar/1.png")
    assert not read(tmp_path).preparation.grey


def test_cached_pixels_equal_torchvisions(tmp_path):
    for number, file in enumerate(sorted(make_folder(tmp_path, {"": 4}).rglob("*.png"))):
        picture(0, number, (20 + 3 * number, 70 - number)).save(file, "JPEG" if number % 2 else "PNG")
    images = read(tmp_path, size=16)
    inputs, labels = load(images, np.arange(12), "cpu")
    theirs = list(ImageFolder(tmp_path, transforms.Compose([transforms.Resize((16, 16)), transforms.ToTensor()])))
    assert torch.equal(inputs, torch.stack([image for image, _ in theirs]))
    assert labels.tolist() == [label for _, label in theirs]
