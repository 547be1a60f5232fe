import io
import struct
import subprocess
import sys
import zlib

import numpy as np
import pillow_heif
import pytest
import torch
from PIL import Image
from torchvision import transforms
from torchvision.datasets import ImageFolder

import cardfast
from cardfast.data.decoding.pixels import Preprocessing, Unreadable, to_pixels
from cardfast.training.loader import load_batch
from pictures import encoded, make_folder, picture, read, reasons

AS_IS = Preprocessing(32)
pillow_heif.register_heif_opener()  # to write HEIC files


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
        assert set(reasons(images)) == {f"bar/{name}" for name in broken} and len(images) == 31
    for number in range(6):
        (tmp_path / f"disc/{number}.png").write_bytes(b"")
    assert cli("train", tmp_path).refused("10 of 35", "unreadable")


def test_one_colour_image_among_grey_keeps_its_colour(tmp_path):
    for file in make_folder(tmp_path, {"": 20}).rglob("*.png"):
        Image.open(file).convert("L").convert("RGB").save(file)
    assert read(tmp_path).preprocessing.grey
    picture().save(tmp_path / "bar/1.png")
    assert not read(tmp_path).preprocessing.grey


def test_cached_pixels_equal_torchvisions(tmp_path):
    for number, file in enumerate(sorted(make_folder(tmp_path, {"": 4}).rglob("*.png"))):
        picture(0, number, (20 + 3 * number, 70 - number)).save(file, "JPEG" if number % 2 else "PNG")
    images = read(tmp_path, size=16)
    inputs, labels = load_batch(images, np.arange(12), "cpu")
    theirs = list(ImageFolder(tmp_path, transforms.Compose([transforms.Resize((16, 16)), transforms.ToTensor()])))
    assert torch.equal(inputs, torch.stack([image for image, _ in theirs]))
    assert labels.tolist() == [label for _, label in theirs]


def png_chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def deep_png(levels):
    """16-bit colour, which Pillow cannot write."""
    header = struct.pack(">IIBBBBB", levels.shape[1], levels.shape[0], 16, 2, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in levels))
    return b"\x89PNG\r\n\x1a\n" + png_chunk(b"IHDR", header) + png_chunk(b"IDAT", rows) + png_chunk(b"IEND", b"")


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
@pytest.mark.parametrize("channels", [1, 3])
def test_one_scale_suits_the_bits_that_a_dataset_uses(tmp_path, bits, channels):
    rng = np.random.default_rng(0)
    for name, share in (("dim", 0.476), ("lit", 0.525)):
        (tmp_path / name).mkdir()
        for number in range(5):
            levels = (rng.normal(share, 0.01, (8, 8, channels)) * 2**bits).astype(np.uint16)
            content = deep_png(levels) if channels == 3 else encoded(Image.fromarray(levels[..., 0]), "TIFF")
            (tmp_path / name / f"{number}.img").write_bytes(content)
    images = read(tmp_path, size=8)
    assert images.preprocessing.bits == bits
    assert images.pixels(np.arange(10)).mean((1, 2, 3)) == pytest.approx([121.4] * 5 + [133.9] * 5, abs=1.2)


def test_the_scale_is_stored_in_the_run_and_the_export(tmp_path):
    for name, level in (("dim", 1950), ("lit", 2150)):
        (tmp_path / name).mkdir()
        for number in range(20):
            Image.fromarray(np.full((8, 8), level + number, np.uint16)).save(tmp_path / name / f"{number}.png")
    run = cardfast.train(tmp_path, "mlp", report=False)
    for subject in (run, cardfast.export(run).path):
        dim, lit, beyond = cardfast.predict(
            subject, [np.full((8, 8), level, np.uint16) for level in (1950, 2150, 9000)]
        )
        assert (dim.label, lit.label) == ("dim", "lit") and "past the 12 bits" in beyond.error


@pytest.mark.parametrize(
    "description",
    [
        "ImageJ=1.11a\nimages=N\nchannels=N\n",
        '<OME><Pixels DimensionOrder="XYCZT" SizeC="N"/></OME>',
        '{"shape": [N, 8, 8]}',
    ],
)
def test_pages_that_are_channels_are_merged_or_refused(description):
    def pages(count):
        first, *others = (Image.new("L", (8, 8), 50 * (page + 1)) for page in range(count))
        stated = description.replace("N", str(count))
        return encoded(first, "TIFF", save_all=True, append_images=others, description=stated)

    merging = Preprocessing(4, merge_pages=True)
    assert to_pixels(pages(2), merging)[0, 0].tolist() == [50, 100, 0]
    assert to_pixels(pages(2), Preprocessing(4))[0, 0].tolist() == [50] * 3  # as runs of format 1 were trained
    with pytest.raises(Unreadable, match="5 channels"):
        to_pixels(pages(5), merging)


def test_odd_metadata_does_not_hide_a_picture():
    # Orientation 6, and a resolution that is typed as text.
    tags = struct.pack(">HHHII", 2, 0x0112, 3, 1, 6 << 16) + struct.pack(">HHI4s", 0x011A, 2, 3, b"72") + bytes(4)
    mistyped = encoded(quadrants().transpose(Image.Transpose.ROTATE_90), "JPEG", exif=b"Exif\0\0MM\0*\0\0\0\x08" + tags)
    png = encoded(quadrants())
    huge_xmp = png[:33] + png_chunk(b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0" + zlib.compress(bytes(2**21))) + png[33:]
    junk = [encoded(quadrants(), format, exif=b"Exif\0\0junk and more junk") for format in ("PNG", "WEBP")]
    assert all(distance(content) < 8 for content in (mistyped, huge_xmp, *junk))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_the_limit_is_cardfasts_own(monkeypatch, format):
    expected, content = to_pixels(quadrants(), AS_IS), encoded(quadrants(), format)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert np.abs(to_pixels(content, AS_IS).astype(int) - expected).mean() < 8 and Image.MAX_IMAGE_PIXELS == 100


def test_decoding_leaves_the_host_alone(shapes):
    code = f"""
import sys, warnings
from PIL import Image
Image.MAX_IMAGE_PIXELS = 1000
from cardfast.data.decoding.pixels import Preprocessing, to_pixels
to_pixels({str(shapes / "test/bar/0.png")!r}, Preprocessing(8))
assert Image.MAX_IMAGE_PIXELS == 1000 and "pillow_heif" not in sys.modules
assert not any(rule[2] is Image.DecompressionBombWarning for rule in warnings.filters)
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
