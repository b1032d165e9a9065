"""Camera RAW files, as DNGs that the tests write."""

import io
import sys
import tarfile

import numpy as np
import pytest
import tifffile
from PIL import Image

import vasr
from embeddings.images.dates import read_date_taken
from embeddings.images.decode import ImageDecodeError, decode_image
from embeddings.images.formats import read_pixel_count
from embeddings.images.source import open_source

QUADRANTS = np.array([[(1, 0, 0), (0, 1, 0)], [(0, 0, 1), (1, 1, 1)]])
XYZ_TO_SRGB = (3.2406, -1.5372, -0.4986, -0.9689, 1.8758, 0.0415, 0.0557, -0.2040, 1.0570)


def encode_dng(orientation=1):
    """Return a 128 × 96 Bayer mosaic of `QUADRANTS`, behind a grey thumbnail, as a camera writes it."""
    scene = QUADRANTS.repeat(48, 0).repeat(64, 1) * 4000
    channels = np.tile([[0, 1], [1, 2]], (48, 64))
    mosaic = np.take_along_axis(scene, channels[..., None], 2)[..., 0].astype(np.uint16)
    file_tags = [
        (274, "H", 1, orientation),
        (36867, "s", 0, "2021:06:07 08:09:10"),  # DateTimeOriginal
        (50706, "B", 4, (1, 4, 0, 0)),  # DNGVersion
        (50708, "s", 0, "Test camera"),
        (50721, "2i", 9, [part for value in XYZ_TO_SRGB for part in (round(value * 10_000), 10_000)]),
        (50728, "2I", 3, (1,) * 6),  # AsShotNeutral
    ]
    mosaic_tags = [(33421, "H", 2, (2, 2)), (33422, "B", 4, (0, 1, 1, 2)), (50717, "H", 1, 4095)]
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        writer.write(np.full((12, 16, 3), 128, np.uint8), subfiletype=1, subifds=1, extratags=file_tags, metadata=None)
        writer.write(mosaic, photometric="cfa", extratags=mosaic_tags, metadata=None)
    return file.getvalue()


@pytest.fixture
def camera_directory(tmp_path):
    directory = tmp_path / "camera"
    (directory / "other").mkdir(parents=True)
    for name, orientation in (("pair.DNG", 1), ("alone.dng", 3), ("other/pair.dng", 6)):
        (directory / name).write_bytes(encode_dng(orientation))
    Image.new("RGB", (64, 48), "red").save(directory / "pair.JPG")
    return directory


@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (6, -1)])
@pytest.mark.parametrize(("size", "shorter_side"), [(None, 96), (49, 96), (48, 48)])
def test_raw_is_developed_upright_in_colour(orientation, turns, size, shorter_side):
    pixels = np.asarray(decode_image(encode_dng(orientation), size))
    height, width, _ = pixels.shape
    assert (min(height, width), height > width) == (shorter_side, bool(turns))
    centres = pixels[height // 4 :: height // 2, width // 4 :: width // 2]
    assert np.abs(centres - 255 * np.rot90(QUADRANTS, turns)).max() < 40


def test_raw_header_gives_size_and_date():
    assert read_pixel_count(io.BytesIO(encode_dng())) == 128 * 96
    assert read_date_taken(io.BytesIO(encode_dng())) == "2021-06-07 08:09:10"


def test_raw_beside_its_jpeg_is_one_photo(camera_directory, tmp_path):
    with tarfile.open(tmp_path / "camera.tar", "w") as archive:
        archive.add(camera_directory, "")
    for path in (camera_directory, tmp_path / "camera.tar"):
        assert open_source(path).list_image_names() == ["alone.dng", "other/pair.dng", "pair.JPG"]


def test_damaged_raw_fails_by_name(camera_directory, tiny_backbone):
    (camera_directory / "cut.dng").write_bytes(encode_dng()[:5000])
    (camera_directory / "noise.cr3").write_bytes(b"\0\0\0\x18ftypcrx " + bytes(100))
    result = vasr.embed(camera_directory, backbone=tiny_backbone)
    assert (result.embedded, sorted(result.failures), result.unsupported) == (3, ["cut.dng", "noise.cr3"], {})


def test_messages_give_the_remedy_without_rawpy(camera_directory, tiny_backbone, run_cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "rawpy", None)
    status, output, _ = run_cli("embed", camera_directory, "--backbone", tiny_backbone)
    assert status == 0
    assert "Skipped, by kind: 2 DNG. To read camera RAW files, run `pip install rawpy`" in output
    with pytest.raises(ImageDecodeError, match="pip install rawpy"):
        decode_image(encode_dng())
