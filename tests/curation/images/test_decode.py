import csv
import io
import struct
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image, ImageCms, ImageDraw, ImageFont, ImageOps, PngImagePlugin

from pairloom.curation.core.errors import RowFailure
from pairloom.curation.images.decode import decode
from pairloom.curation.images.prepare import prepare
from pairloom.curation.images.settings import ImageSettings

FORMATS = Path(__file__).parents[4] / "shared/data/formats"
HEIC = FORMATS.parents[1] / "cases/heic/d/IMG_0001.HEIC"
DEFAULTS = ImageSettings()


def photo(width=96, height=64):
    coarse = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
    return Image.fromarray(coarse).resize((width, height))


def saved(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def difference(first, second):
    return np.abs(np.asarray(first, int) - np.asarray(second, int)).mean()


def failure_of(content):
    with pytest.raises(RowFailure) as caught:
        prepare(content, DEFAULTS)
    return caught.value


def profile_with_red_and_blue_swapped():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return srgb.replace(b"rXYZ", b"tXYZ").replace(b"bXYZ", b"rXYZ").replace(b"tXYZ", b"bXYZ")


@pytest.mark.skipif(not FORMATS.exists(), reason="needs the sample of real formats")
def test_real_formats_come_out_upright_and_on_white():
    for row in csv.DictReader((FORMATS / "expected.tsv").read_text().splitlines(), delimiter="\t"):
        content = (FORMATS / row["file"]).read_bytes()
        stored = prepare(content, DEFAULTS)
        assert (stored.width, stored.height) == (int(row["width"]), int(row["height"])), row
        image = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
        if image.mode != "I;16":
            on_white = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
            assert difference(decode(content), on_white.convert("RGB")) < 1, row


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied_once(format, orientation):
    image = photo()
    image.getexif()[274] = orientation
    upright = ImageOps.exif_transpose(image)
    content = saved(photo(), format, exif=image.getexif(), quality=95) if format != "TIFF" else None
    content = content or saved(photo(), format, tiffinfo={274: orientation})
    assert difference(decode(content), upright) < 6
    assert prepare(content, DEFAULTS)[1:3] == upright.size


def test_a_box_in_the_upright_frame_covers_its_object_and_no_metadata_is_stored():
    upright = Image.new("RGB", (1200, 800), "white")
    upright.paste("red", (900, 100, 1100, 300))
    exif = Image.Exif()
    exif.update({274: 6, 315: "a photographer"})
    jpeg = prepare(saved(upright.rotate(90, expand=True), "JPEG", exif=exif, comment="private"), DEFAULTS).jpeg
    stored = Image.open(io.BytesIO(jpeg))
    assert difference(stored.crop((292, 36, 348, 92)), [255, 0, 0]) < 3
    assert difference(stored, decode(prepare(saved(upright, "JPEG"), DEFAULTS).jpeg)) < 1
    assert not stored.getexif() and b"photographer" not in jpeg and b"private" not in jpeg


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_black_logos_on_clear_backgrounds_stay_distinct(mode):
    stored = []
    for box in ((8, 8, 24, 56), (8, 8, 56, 24)):
        logo = Image.new("RGBA", (64, 64), (0, 0, 0, 0))
        logo.paste((0, 0, 0, 255), box)
        content = saved(logo.convert(mode))
        assert decode(content)[[12, 60], [12, 60]].tolist() == [[0, 0, 0], [255, 255, 255]]
        stored.append(prepare(content, DEFAULTS))
    assert stored[0].jpeg != stored[1].jpeg and not stored[0].blank


@pytest.mark.parametrize(("mode", "format"), [("L", "JPEG"), ("CMYK", "JPEG"), ("CMYK", "TIFF"), ("1", "BMP")])
@pytest.mark.parametrize("size", [(3, 3), (1100, 700)])
def test_every_mode_becomes_rgb(mode, format, size):
    content = saved(photo(*size).convert(mode), format)
    assert difference(decode(content), Image.open(io.BytesIO(content)).convert("RGB")) < 1
    assert prepare(content, DEFAULTS)[1:3] == size


def test_sixteen_bit_grey_is_scaled_and_not_clipped():
    levels = np.arange(256, dtype=np.uint16).reshape(16, 16)
    assert (decode(saved(Image.fromarray(levels * 257)))[..., 0] == levels).all()


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_a_colour_profile_is_applied_and_a_broken_one_ignored(format):
    red = Image.new("RGB", (32, 32), "red")
    assert difference(decode(saved(red, format, icc_profile=profile_with_red_and_blue_swapped())), [0, 0, 255]) < 6
    assert difference(decode(saved(red, format, icc_profile=b"not a profile")), [255, 0, 0]) < 2


def test_equal_pixels_give_equal_bytes():
    jpeg = saved(photo(500, 333), "JPEG")
    image = Image.open(io.BytesIO(jpeg))
    copies = [
        jpeg,
        saved(image),
        saved(image.convert("RGBA")),
        saved(image, "BMP"),
        saved(image, "WEBP", lossless=True),
    ]
    assert len({prepare(copy, DEFAULTS).jpeg for copy in copies}) == 1


@pytest.mark.parametrize("size", [(500, 333), (513, 777), (1100, 1025), (3001, 2049)])
def test_reduced_decoding_matches_a_plain_resize(size):
    content = saved(photo(*size), "JPEG", quality=95)
    stored = Image.open(io.BytesIO(prepare(content, DEFAULTS).jpeg))
    assert min(stored.size) == 256 and stored.width / stored.height == pytest.approx(size[0] / size[1], rel=0.01)
    assert difference(stored, Image.open(io.BytesIO(content)).resize(stored.size)) < 2


@pytest.mark.parametrize("orientation", range(1, 9))
def test_reduced_decoding_does_not_shift_the_picture(orientation):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (16, 16), np.uint8)).resize((329, 265))
    image.getexif()[274] = orientation
    content = saved(image, "JPEG", exif=image.getexif(), quality=100)
    stored = Image.open(io.BytesIO(prepare(content, ImageSettings(short_side=32, quality=100)).jpeg))
    assert difference(stored, Image.fromarray(decode(content)).resize(stored.size)) < 4


@pytest.mark.parametrize(("size", "short_side"), [((100, 50), 256), ((900, 600), 0)])
def test_size_is_kept(size, short_side):
    stored = prepare(saved(photo(*size), "JPEG"), ImageSettings(short_side=short_side))
    assert Image.open(io.BytesIO(stored.jpeg)).size == size


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_a_flat_image_is_blank_and_a_thin_drawing_is_not(format):
    image = Image.new("RGB", (2100, 2100), (250, 240, 200))
    assert prepare(saved(image, format), DEFAULTS).blank
    ImageDraw.Draw(image).line((70, 70, 120, 70), "black")
    assert not prepare(saved(image, format), DEFAULTS).blank


@pytest.mark.parametrize("format", ["JPEG", "PNG", "GIF", "BMP", "WEBP", "TIFF", "AVIF"])
def test_cut_files_fail(format):
    content = saved(photo(200, 200), format)
    assert failure_of(content[: len(content) * 2 // 3]).reason in ("truncated_image", "corrupt_image")


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
def test_a_cut_jpeg_fails_even_with_an_end_marker(mode, options):
    content = saved(Image.effect_noise((200, 100), 50).convert(mode), "JPEG", **options)
    failure = failure_of(content[: len(content) * 2 // 3] + b"\xff\xd9")
    assert (failure.reason, failure.size) == ("truncated_image", (200, 100))


def test_stray_bytes_in_a_jpeg_are_harmless():
    content = saved(photo(), "JPEG")
    for untidy in (content.replace(b"\xff\xda", b"\0\0\xff\xda"), content + b"trailer"):
        assert prepare(untidy, DEFAULTS) == prepare(content, DEFAULTS)


@pytest.mark.parametrize(
    "content", [b"", b"<html>Not found</html>", b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n"]
)
def test_other_files_are_not_images(content):
    assert failure_of(content).reason == "not_an_image"


@pytest.mark.parametrize("size", [(10_000, 10_000), (60_000, 60_000), (70_000, 1)])
def test_a_pixel_bomb_is_refused_from_its_header(size):
    png = saved(photo())
    header = b"IHDR" + struct.pack(">II", *size) + png[24:29]
    assert failure_of(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]).reason == "too_many_pixels"


def test_a_jpeg_of_endless_scans_is_refused():
    content = saved(photo(), "JPEG", progressive=True)
    last_scan = content[content.rindex(b"\xff\xda") : -2]
    assert "over 100 scans" in failure_of(content[:-2] + last_scan * 100 + content[-2:]).detail


def test_a_png_with_a_long_edit_history_is_read():
    notes = PngImagePlugin.PngInfo()
    notes.add_itxt("XML:com.adobe.xmp", "edited " * 500_000, zip=True)
    assert prepare(saved(photo(), pnginfo=notes), DEFAULTS) == prepare(saved(photo()), DEFAULTS)


def test_ocr_reads_print_that_shrinking_would_destroy():
    page = Image.new("RGB", (640, 480), "white")
    ImageDraw.Draw(page).text((40, 40), "Fresh bread\nTotal 12.50", "black", ImageFont.load_default(22), spacing=20)
    with_ocr = ImageSettings(short_side=32, ocr=True)
    assert prepare(saved(page, "JPEG"), with_ocr).ocr == "Fresh bread Total 12.50"
    assert [prepare(saved(photo(*size)), with_ocr).ocr for size in ((96, 64), (3, 3), (2000, 9))] == [""] * 3


def deep(values, suffix):
    """Pillow cannot write colour of more than 8 bits."""
    values = values[..., [2, 1, 0, 3][: values.shape[2]]] if values.ndim == 3 else values
    return cv2.imencode(suffix, values, [cv2.IMWRITE_TIFF_COMPRESSION, 1] if suffix == ".tiff" else [])[1].tobytes()


def full_range(mode):
    return np.asarray(ImageOps.autocontrast(photo().convert(mode)))


@pytest.mark.parametrize("suffix", [".png", ".tiff"])
@pytest.mark.parametrize("mode", ["L", "RGB"])
@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_fewer_bits_in_a_sixteen_bit_file_are_shown_at_their_own_scale(bits, mode, suffix):
    levels = full_range(mode) * 0.95
    content = deep(np.rint(levels / 255 * (2**bits - 1)).astype(np.uint16), suffix)
    assert difference(decode(content), np.atleast_3d(levels)) < 1


@pytest.mark.parametrize("suffix", [".png", ".tiff"])
@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_a_dark_sixteen_bit_photo_stays_dark(mode, suffix):
    levels = full_range(mode)
    for values in (levels * 25.7, levels * 51.4, levels // 20 * 257.0):
        assert difference(decode(deep(values.astype(np.uint16), suffix)), np.atleast_3d(values / 257)) < 1


def test_a_black_frame_with_noise_is_still_blank():
    assert prepare(deep(np.random.default_rng(0).integers(0, 40, (64, 64), np.uint16), ".png"), DEFAULTS).blank


@pytest.mark.parametrize("opaque", [4095, 65535])
def test_twelve_bit_colour_keeps_its_transparency(opaque):
    values = np.dstack([full_range("RGB").astype(np.uint16) * 16, np.full((64, 96), opaque, np.uint16)])
    values[:8, :, 3] = 0
    pixels = decode(deep(values, ".png"))
    assert (pixels[:8] == 255).all() and difference(pixels[8:], full_range("RGB")[8:]) < 1


@pytest.mark.parametrize("kind", [np.float32, np.float64])
@pytest.mark.parametrize("mode", ["L", "RGB"])
@pytest.mark.parametrize(("black", "white", "odd"), [(0, 1, 1), (0, 1, 7), (0, 255, np.nan), (-1, 1, 1), (0, 1, -9999)])
def test_float_tiffs(black, white, odd, mode, kind):
    values = (black + full_range(mode) / 255 * (white - black)).astype(kind)
    values[0, 0] = odd
    assert difference(decode(deep(values, ".tiff")), np.atleast_3d(full_range(mode))) < 1


def test_a_deep_tiff_is_turned_upright_once():
    content = deep(full_range("RGB").astype(np.uint16) * 16, ".tiff")
    # The tag of the planar configuration, whose value is the default, becomes the orientation.
    turned = content.replace(struct.pack("<HHIH", 284, 3, 1, 1), struct.pack("<HHIH", 274, 3, 1, 6))
    assert difference(decode(turned), np.rot90(full_range("RGB"), -1)) < 1


def drawn(*parts):
    image = Image.new("RGBA", (200, 100), (0, 0, 0, 0))
    for colour, box in parts:
        image.paste(colour, box)
    return image


WORD, SIGN, PRINT = (70, 30, 190, 70), (10, 30, 50, 70), (90, 45, 170, 55)


@pytest.mark.parametrize(
    ("parts", "background"),
    [
        ([("white", WORD)], 0),
        ([("#ddd", WORD), ("#ffd", SIGN)], 0),
        ([((255, 255, 255, 90), WORD)], 0),
        ([("white", WORD), ("red", SIGN)], 0),
        ([("white", WORD), ("black", SIGN)], 128),
        ([("black", WORD), ("white", SIGN)], 255),
        ([("black", WORD), ("white", (72, 32, 188, 68))], 255),
        ([("white", WORD), ("black", PRINT)], 255),
        ([("yellow", WORD)], 255),
    ],
)
@pytest.mark.parametrize("mode", ["RGBA", "P"])
def test_the_background_is_one_on_which_the_picture_shows(parts, background, mode):
    content = saved(drawn(*parts).convert(mode))
    assert decode(content)[0, 0].tolist() == [background] * 3 and not prepare(content, DEFAULTS).blank


@pytest.mark.parametrize("format", ["GIF", "PNG", "WEBP"])
def test_an_animation_that_starts_blank_is_stored_as_a_clear_frame(format):
    def animation(*frames):
        return saved(frames[0], format, save_all=True, append_images=frames[1:], lossless=True)

    black, white = (Image.new("RGB", photo().size, colour) for colour in ("black", "white"))
    fade = [Image.blend(black, photo(), share) for share in (0, 0.1, 0.5, 1)]
    assert difference(decode(animation(*fade, black)), photo()) < 8
    assert difference(decode(animation(*fade[1:])), fade[1]) < 8
    assert prepare(animation(black, white), DEFAULTS).blank


@pytest.mark.skipif(not HEIC.exists(), reason="needs a HEIC file, which pi-heif cannot write")
def test_heic_is_read_within_the_same_limits(monkeypatch):
    import pi_heif

    content = HEIC.read_bytes()
    expected = np.array(pi_heif.open_heif(content).to_pillow())
    assert (decode(content) == expected).all() and not prepare(content, DEFAULTS).blank
    assert (decode(content[:8] + b"mif1" + content[12:]) == expected).all()
    # The box that crops the picture becomes one that turns it by so many quarters.
    flat, turned = (decode(content.replace(b"clap\0", b"irot" + bytes([quarters]))) for quarters in (0, 1))
    assert difference(turned, np.rot90(flat)) < 2
    assert failure_of(content[: len(content) // 2]).reason in ("truncated_image", "corrupt_image")
    monkeypatch.setattr("pairloom.curation.images.decode.MAX_PIXELS", 1000)
    assert failure_of(content).reason == "too_many_pixels"
