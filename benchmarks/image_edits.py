"""The edits that make near copies on the web, each with seeded random strength."""

import io
from collections.abc import Callable
from random import Random

from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageFont, ImageOps

Edit = Callable[[Image.Image, Random], Image.Image]

MARKS = ("© photo-stock.example", "SAMPLE", "@traveller_92", "PREVIEW", "www.pictures.example")
CAPTIONS = ("WHEN YOU SEE IT", "me on a monday morning", "Breaking: nobody expected this", "BEST DAY EVER")


def recompress(image: Image.Image, random: Random) -> Image.Image:
    file = io.BytesIO()
    image.save(file, random.choice(["JPEG", "JPEG", "WEBP"]), quality=random.randint(20, 50))
    return Image.open(file).convert("RGB")


def resize(image: Image.Image, random: Random) -> Image.Image:
    resampling = random.choice([Image.Resampling.BILINEAR, Image.Resampling.BICUBIC, Image.Resampling.LANCZOS])
    return ImageOps.scale(image, random.uniform(0.4, 0.8), resampling)


def change_aspect(image: Image.Image, random: Random) -> Image.Image:
    factor = random.uniform(0.6, 0.85)
    across, down = random.choice([(factor, 1.0), (1.0, factor)])
    return image.resize((round(image.width * across), round(image.height * down)))


def crop_to(image: Image.Image, random: Random, area: float) -> Image.Image:
    across = area ** random.uniform(0.3, 0.7)
    width, height = round(image.width * across), round(image.height * area / across)
    left, top = random.randint(0, image.width - width), random.randint(0, image.height - height)
    return image.crop((left, top, left + width, top + height))


def crop(image: Image.Image, random: Random) -> Image.Image:
    return crop_to(image, random, random.uniform(0.6, 0.9))


def crop_to_half(image: Image.Image, random: Random) -> Image.Image:
    return crop_to(image, random, 0.5)


def mirror(image: Image.Image, random: Random) -> Image.Image:
    return ImageOps.mirror(image)


def quarter_turn(image: Image.Image, random: Random) -> Image.Image:
    return image.rotate(random.choice([90, 180, 270]), expand=True)


def tilt(image: Image.Image, random: Random) -> Image.Image:
    degrees = random.choice([-1, 1]) * random.uniform(2, 8)
    fill = random.choice(["black", "white"])
    return image.rotate(degrees, Image.Resampling.BICUBIC, expand=random.random() < 0.5, fillcolor=fill)


def change_tone(image: Image.Image, random: Random) -> Image.Image:
    image = ImageEnhance.Brightness(image).enhance(random.uniform(0.7, 1.35))
    image = ImageEnhance.Contrast(image).enhance(random.uniform(0.7, 1.35))
    image = ImageEnhance.Color(image).enhance(random.uniform(0.7, 1.4))
    gamma = random.uniform(0.8, 1.25)
    return image.point([round(255 * (level / 255) ** gamma) for level in range(256)] * 3)


def tint(image: Image.Image, random: Random) -> Image.Image:
    """Sepia, or a warmer or cooler white balance."""
    if random.random() < 0.4:
        return ImageOps.colorize(image.convert("L"), "#20100a", "#fff0d0", "#a07850")
    warmth = random.choice([-1, 1]) * random.uniform(0.05, 0.15)
    return image.point([min(255, round(level * gain)) for gain in (1 + warmth, 1, 1 - warmth) for level in range(256)])


def grey(image: Image.Image, random: Random) -> Image.Image:
    return image.convert("L").convert("RGB")


def blur(image: Image.Image, random: Random) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(random.uniform(1, 2.5)))


def watermark(image: Image.Image, random: Random) -> Image.Image:
    """Translucent or outlined text anywhere in the frame, sometimes on a dark plate."""
    layer = Image.new("RGBA", image.size)
    draw = ImageDraw.Draw(layer)
    text, size = random.choice(MARKS), min(image.size) * random.uniform(0.06, 0.14)
    font = fitted_font(text, size, 0.9 * image.width)
    corner = random.uniform(0, image.width - font.getlength(text)), random.uniform(0, image.height - 1.2 * size)
    style = random.choice(["translucent", "translucent", "outlined", "plate"])
    if style == "plate":
        draw.rectangle(draw.textbbox(corner, text, font, stroke_width=3), fill=(0, 0, 0, random.randint(100, 255)))
    white = (255, 255, 255, random.randint(100, 200) if style == "translucent" else 255)
    draw.text(corner, text, white, font, stroke_width=1, stroke_fill="black" if style == "outlined" else white)
    return Image.alpha_composite(image.convert("RGBA"), layer).convert("RGB")


def stamp(image: Image.Image, random: Random) -> Image.Image:
    """Heavier marks: a coloured logo, faint text tiled over the whole frame, or meme lettering top and bottom."""
    layer = Image.new("RGBA", image.size)
    draw, side, text = ImageDraw.Draw(layer), min(image.size), random.choice(MARKS)
    style = random.choice(["logo", "tiled", "lettering"])
    if style == "logo":
        centre = random.choice([0.15, 0.85]) * image.width, random.choice([0.15, 0.85]) * image.height
        draw.circle(centre, 0.11 * side, random.choice(["crimson", "royalblue", "gold"]))
        draw.text(centre, "TV", "white", ImageFont.load_default(0.11 * side), "mm")
    elif style == "tiled":
        for row in range(4):
            place = -random.uniform(0, 0.2) * side, (row + 0.3) * image.height / 4
            draw.text(place, f"{text}    " * 6, (255, 255, 255, 80), ImageFont.load_default(0.07 * side))
        layer = layer.rotate(25, Image.Resampling.BICUBIC)
    else:
        for height, line in zip((0.1, 0.9), random.sample(CAPTIONS, 2), strict=True):
            font, place = fitted_font(line, 0.11 * side, 0.92 * image.width), (image.width / 2, height * image.height)
            draw.text(place, line, "white", font, "mm", stroke_width=side // 120, stroke_fill="black")
    return Image.alpha_composite(image.convert("RGBA"), layer).convert("RGB")


def border(image: Image.Image, random: Random) -> Image.Image:
    width = round(min(image.size) * random.uniform(0.03, 0.18))
    sides = random.choice([(width, width), (width, width), (0, width), (width, 0)])
    return ImageOps.expand(image, sides, random.choice(["black", "white", "grey", "navy", "crimson"]))


def caption_bar(image: Image.Image, random: Random) -> Image.Image:
    """A bar of text above or below the picture, or laid over its edge."""
    height = round(image.height * random.uniform(0.12, 0.25))
    paper, ink = random.choice([("white", "black"), ("black", "white")])
    bar = Image.new("RGB", (image.width, height), paper)
    text = random.choice(CAPTIONS)
    font = fitted_font(text, 0.6 * height, 0.92 * image.width)
    ImageDraw.Draw(bar).text((image.width / 2, height / 2), text, ink, font, anchor="mm")
    added, above = height * (random.random() < 0.7), random.random() < 0.5
    framed = ImageOps.expand(image, (0, added, 0, 0) if above else (0, 0, 0, added))
    framed.paste(bar, (0, 0 if above else framed.height - height))
    return framed


def several(image: Image.Image, random: Random) -> Image.Image:
    """Three edits of different families, in the order in which they usually happen."""
    families: list[list[Edit]] = [
        [crop, change_aspect, tilt],
        [mirror, quarter_turn],
        [change_tone, grey, blur],
        [watermark, border, caption_bar],
        [resize, recompress],
    ]
    for family in sorted(random.sample(range(len(families)), 3)):
        image = random.choice(families[family])(image, random)
    return image


def fitted_font(text: str, size: float, max_width: float) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    width = ImageFont.load_default(size).getlength(text)
    return ImageFont.load_default(size * min(1, max_width / width))


EDITS: dict[str, Edit] = {
    edit.__name__: edit
    for edit in (
        recompress, resize, change_aspect, crop, crop_to_half, mirror, quarter_turn, tilt,
        change_tone, tint, grey, blur, watermark, stamp, border, caption_bar, several,
    )
}  # fmt: skip
