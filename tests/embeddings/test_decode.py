"""Common image files decode to what an image viewer displays."""

import io
import struct
import zlib

import cv2
import numpy as np
import pillow_heif
import pytest
import skimage.data
from PIL import Image, ImageCms, ImageFile, PngImagePlugin

from embeddings.images.decode import ImageDecodeError, decode_image

pillow_heif.register_heif_opener()
IMAGE = Image.fromarray(skimage.data.chelsea()).resize((120, 80))
GREY = IMAGE.convert("L")


def encode_image(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def compute_mean_error(data, expected):
    image = decode_image(data)
    assert (image.mode, image.size) == ("RGB", expected.size)
    return np.abs(np.asarray(image, float) - np.asarray(expected.convert("RGB"), float)).mean()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "GIF", "BMP", "AVIF", "HEIF"])
def test_each_format_complete_and_truncated(kind):
    data = encode_image(IMAGE, kind, **({} if kind == "TIFF" else {"quality": 95}))
    assert compute_mean_error(data, IMAGE) < 4
    with pytest.raises(ImageDecodeError):
        decode_image(data[: len(data) * 2 // 3])


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
@pytest.mark.parametrize(("orientation", "stored"), [(6, "ROTATE_90"), (3, "ROTATE_180"), (2, "FLIP_LEFT_RIGHT")])
def test_exif_rotation(kind, orientation, stored):
    exif = Image.Exif()
    exif[0x0112] = orientation
    quality = {} if kind == "TIFF" else {"quality": 95}
    assert (
        compute_mean_error(
            encode_image(IMAGE.transpose(Image.Transpose[stored]), kind, exif=exif.tobytes(), **quality), IMAGE
        )
        < 4
    )


@pytest.mark.parametrize(
    ("image", "kind", "expected"),
    [
        (IMAGE.convert("CMYK"), "JPEG", IMAGE),
        (IMAGE.convert("CMYK"), "TIFF", IMAGE),
        (IMAGE.quantize(), "PNG", IMAGE),
        (GREY, "JPEG", GREY),
        (GREY.convert("1"), "PNG", GREY.convert("1")),
        (Image.fromarray(np.asarray(GREY).astype(np.uint16) * 257), "PNG", GREY),
        (Image.fromarray((np.asarray(GREY).astype(np.uint16) * 257).astype(">u2")), "TIFF", GREY),
        (Image.fromarray(np.asarray(GREY).astype(np.int32) * 257), "TIFF", GREY),
        (Image.fromarray(np.asarray(GREY).astype(np.float32) / 255), "TIFF", GREY),
    ],
)
def test_each_pixel_mode(image, kind, expected):
    assert compute_mean_error(encode_image(image, kind), expected) < 4


@pytest.mark.parametrize(
    ("mode", "kind"), [("RGBA", "PNG"), ("LA", "PNG"), ("RGBA", "WEBP"), ("RGBA", "GIF"), ("RGBA", "TIFF")]
)
def test_transparent_pixels_become_white(mode, kind):
    image = IMAGE.convert(mode)
    alpha = Image.new("L", IMAGE.size, 255)
    expected = image.convert("RGB")
    alpha.paste(0, (0, 0, 60, 80))
    expected.paste("white", (0, 0, 60, 80))
    image.putalpha(alpha)
    assert compute_mean_error(encode_image(image, kind), expected) < 4


def test_a_colour_profile_is_applied():
    # The sRGB profile, renamed and with red and blue exchanged
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    profile = profile.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")
    profile = profile.replace("sRGB".encode("utf-16-be"), "swap".encode("utf-16-be"))
    assert (
        compute_mean_error(encode_image(Image.merge("RGB", IMAGE.split()[::-1]), "PNG", icc_profile=profile), IMAGE) < 1
    )
    assert compute_mean_error(encode_image(IMAGE, "PNG", icc_profile=b"broken"), IMAGE) == 0


def test_only_large_jpegs_decode_at_reduced_size():
    assert decode_image(encode_image(IMAGE.resize((4000, 3000)), "JPEG"), 224).size == (500, 375)
    assert decode_image(encode_image(IMAGE.resize((768, 512)), "JPEG"), 224).size == (768, 512)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [23_000, 100_000])
def test_pixel_limit_is_checked_from_header(side):
    data = bytearray(encode_image(IMAGE, "PNG"))
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    with pytest.raises(ImageDecodeError, match="more than 500,000,000 pixels"):
        decode_image(bytes(data))


def test_a_200_megapixel_photo_is_within_the_limit():
    assert decode_image(encode_image(Image.new("L", (16320, 12240), 90), "JPEG"), 224).getpixel((0, 0)) == (90, 90, 90)


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
@pytest.mark.parametrize("suffix", [".tif", ".png"])
@pytest.mark.parametrize("image", [GREY, IMAGE], ids=["grey", "colour"])
def test_sensor_bit_depth_in_16_bit_file(image, suffix, bits):
    values = (np.asarray(image, float) * (2**bits - 1) / 255).round().astype(np.uint16)
    assert (
        compute_mean_error(cv2.imencode(suffix, values[..., ::-1] if values.ndim == 3 else values)[1].tobytes(), image)
        < 1
    )


def test_white_level_of_dark_16_bit_and_overshooting_float_images():
    dark = np.asarray(GREY) // 16
    assert (
        compute_mean_error(encode_image(Image.fromarray(dark.astype(np.uint16) * 257), "PNG"), Image.fromarray(dark))
        == 0
    )
    values = np.asarray(GREY, np.float32) / 255
    values[0, :2] = 1.02, 40
    assert compute_mean_error(encode_image(Image.fromarray(values), "TIFF"), GREY) < 0.1


@pytest.mark.parametrize("progressive", [False, True])
def test_jpeg_without_end_marker_decodes_but_truncated_one_fails(progressive):
    data = encode_image(IMAGE.resize((48, 32)), "JPEG", progressive=progressive)
    assert compute_mean_error(data[:-2], decode_image(data)) == compute_mean_error(data[:-1], decode_image(data)) == 0
    for length in range(100, len(data) - 8):
        with pytest.raises(ImageDecodeError):
            decode_image(data[:length])


def test_corrupt_or_oversized_metadata_is_ignored():
    for kind in ("JPEG", "PNG", "WEBP"):
        assert compute_mean_error(encode_image(IMAGE, kind, exif=b"Exif\0\0nonsense" * 3, quality=95), IMAGE) < 4
    text = PngImagePlugin.PngInfo()
    text.add_text("history", "edited " * 10**6, zip=True)
    assert compute_mean_error(encode_image(IMAGE, "PNG", pnginfo=text), IMAGE) == 0
    assert compute_mean_error(encode_image(IMAGE, "PNG", icc_profile=bytes(3 << 20)), IMAGE) == 0
    intact_data = encode_image(IMAGE, "PNG", pnginfo=text)
    assert compute_mean_error(intact_data.replace(b"history", b"hystery"), IMAGE) == 0
    with pytest.raises(ImageDecodeError, match="IDAT"):
        decode_image(intact_data[:-500] + bytes(4) + intact_data[-496:])


def test_tiff_thumbnail_frame_is_skipped():
    small = IMAGE.resize((30, 20))
    with pytest.raises(ImageDecodeError, match="only its thumbnail"):
        decode_image(encode_image(small, "TIFF", tiffinfo={254: 1}))
    full_image = IMAGE.copy()
    full_image.encoderinfo = {"tiffinfo": {254: 0}}
    assert (
        compute_mean_error(
            encode_image(small, "TIFF", tiffinfo={254: 1}, save_all=True, append_images=[full_image]), IMAGE
        )
        == 0
    )


def test_the_callers_pillow_settings_neither_apply_nor_change(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    data = encode_image(IMAGE, "JPEG")
    assert decode_image(data).size == IMAGE.size
    with pytest.raises(ImageDecodeError):
        decode_image(data[:1500])
    assert (Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES) == (100, True)
