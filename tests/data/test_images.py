import io
import struct
import zlib

import numpy as np
import pillow_heif
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms

from diffnat_jax import UserError, load_image
from diffnat_jax.data import images
from tests.helpers import REAL_DATA, crops, needs_real_data

PHOTO = crops(1, 48, seed=4, width=64)[0]


def reread(image, file_format, **options):
    buffer = io.BytesIO()
    image.save(buffer, file_format, **options)
    return np.asarray(images.decode(buffer.getvalue())).astype(int)


STORED = {  # how a camera stores an upright picture under each EXIF orientation
    1: PHOTO,
    2: PHOTO[:, ::-1],
    3: PHOTO[::-1, ::-1],
    4: PHOTO[::-1],
    5: PHOTO.swapaxes(0, 1),
    6: np.rot90(PHOTO),
    7: PHOTO[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90(PHOTO, -1),
}


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
@pytest.mark.parametrize("orientation", STORED)
def test_every_orientation_comes_out_upright(orientation, file_format):
    pillow_heif.register_heif_opener()
    exif = Image.Exif()
    exif[0x0112] = orientation
    options = {} if file_format == "TIFF" else {"quality": 95}
    pixels = reread(
        Image.fromarray(STORED[orientation]), file_format, exif=exif.tobytes(), **options
    )
    assert np.abs(pixels - PHOTO).mean() < 4


@given(
    st.sampled_from(["1", "L", "LA", "P", "RGB", "RGBA", "CMYK", "I;16", "F"]),
    *[st.integers(1, 70)] * 2,
    st.integers(2, 40),
    st.integers(0, 255),
)
def test_any_mode_and_size_gives_the_right_square(mode, width, height, side, grey):
    grey = 255 * (grey > 127) if mode == "1" else grey
    deep = {"I;16": grey * 257, "F": grey / 255}
    image = (
        Image.new(mode, (width, height), deep[mode])
        if mode in deep
        else Image.new("L", (width, height), grey).convert(mode)
    )
    pixels = reread(image, "TIFF" if mode in ("CMYK", "F") else "PNG").astype(np.uint8)
    squared = np.asarray(images.fitted(Image.fromarray(pixels), (side, side)))
    np.testing.assert_array_equal(squared, np.full((side, side, 3), grey))


def test_sixteen_bit_colour(tmp_path):
    tifffile.imwrite(tmp_path / "deep.TIF", PHOTO.astype(np.uint16) * 257)
    np.testing.assert_array_equal(load_image(tmp_path / "deep.TIF"), PHOTO)


def test_transparency_lies_over_white_and_hides_its_colours():
    rgba = Image.fromarray(np.array([[[255, 0, 0, 0], [0, 0, 0, 128], [0, 9, 0, 255]]], np.uint8))
    assert reread(rgba, "PNG").tolist() == [[[255] * 3, [127] * 3, [0, 9, 0]]]
    palette = Image.new("P", (1, 1), (200, 0, 0))
    keyed = [
        (palette, 0),
        (Image.new("RGB", (1, 1), (1, 2, 3)), (1, 2, 3)),
        (Image.new("L", (1, 1), 7), 7),
        (Image.new("I;16", (1, 1), 999), 999),
    ]
    for image, key in keyed:
        assert reread(image, "PNG", transparency=key).tolist() == [[[255] * 3]]


def test_an_embedded_profile_is_applied_and_a_damaged_one_ignored():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"____").replace(b"bXYZ", b"rXYZ").replace(b"____", b"bXYZ")
    assert (
        np.abs(reread(Image.fromarray(PHOTO), "PNG", icc_profile=swapped) - PHOTO[..., ::-1]).max()
        <= 1
    )
    np.testing.assert_array_equal(
        reread(Image.fromarray(PHOTO), "PNG", icc_profile=b"damaged"), PHOTO
    )


def test_mpo_gives_its_first_picture():
    second = Image.new("RGB", (64, 48))
    assert (
        np.abs(
            reread(Image.fromarray(PHOTO), "MPO", save_all=True, append_images=[second], quality=95)
            - PHOTO
        ).mean()
        < 4
    )


def test_the_crop_is_central_and_resizing_is_antialiased():
    pixels = np.zeros((218, 178, 3), np.uint8)
    pixels[:20] = pixels[198:] = pixels[:, ::2] = 255
    assert np.abs(np.asarray(images.fitted(Image.fromarray(pixels), (32, 32))) - 127.5).max() < 12


def test_a_large_jpeg_decoded_at_a_lower_scale_gives_nearly_the_same_square():
    buffer = io.BytesIO()
    Image.fromarray(PHOTO).resize((1600, 1200)).save(buffer, "JPEG")
    quick, full = images.decode(buffer.getvalue(), 32), images.decode(buffer.getvalue())
    assert quick.width < full.width
    assert (
        np.abs(
            np.subtract(images.fitted(quick, (32, 32)), images.fitted(full, (32, 32)), dtype=int)
        ).mean()
        < 1
    )


def test_a_huge_image_is_refused_from_its_header(tmp_path):
    content = bytearray(images.encode_png(PHOTO))
    content[16:24] = struct.pack(">II", 20_000, 20_000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "huge.png").write_bytes(content)
    with pytest.raises(UserError, match=r"huge\.png.*limit of 179 megapixels"):
        load_image(tmp_path / "huge.png")


@needs_real_data("formats")
def test_real_files():
    found = {path.name: load_image(path).astype(int) for path in (REAL_DATA / "formats").iterdir()}
    for a, b, tolerance in [
        ("Portrait_1.jpg", "Portrait_6.jpg", 3),
        ("pil_sample_cmyk.jpg", "pil_sample_rgb.jpg", 6),
        ("tiff_16bit_RGB.tiff", "tiff_16bit_RGB_target.png", 1),
    ]:
        assert np.abs(found[a] - found[b]).mean() < tolerance
    assert len(np.unique(found["basn0g16.png"])) > 100
    assert all(pixels.shape[2] == 3 and pixels.std() > 5 for pixels in found.values())
