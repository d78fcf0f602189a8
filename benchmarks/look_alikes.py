"""Pairs of generated images that look alike and are not copies: merging either into the other would lose data."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from random import Random

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

Pair = tuple[Image.Image, Image.Image]

COLOURS = ("red", "green", "blue", "yellow", "orange", "purple", "black", "grey", "cyan", "pink", "brown")
FORMS = ("circle", "square", "triangle", "diamond", "hexagon")
WORDS = "the of and order total price river stone window market yellow under paper report sudden garden seven".split()  # noqa: SIM905


@dataclass(frozen=True)
class Shape:
    form: str
    colour: str
    x: float
    y: float
    radius: float


def random_shape(random: Random) -> Shape:
    place = random.uniform(0.15, 0.85), random.uniform(0.15, 0.85)
    return Shape(random.choice(FORMS), random.choice(COLOURS), *place, random.uniform(0.06, 0.15))


def draw_scene(shapes: list[Shape], side: int, background: str) -> Image.Image:
    image = Image.new("RGB", (side, side), background)
    draw = ImageDraw.Draw(image)
    for shape in shapes:
        circle = (shape.x * side, shape.y * side, shape.radius * side)
        corners, turn = {"square": (4, 0), "triangle": (3, 0), "diamond": (4, 45), "hexagon": (6, 0)}.get(
            shape.form, (60, 0)
        )
        draw.regular_polygon(circle, corners, turn, fill=shape.colour)
    return image


def scenes(random: Random, change: Callable[[Shape], list[Shape]]) -> Pair:
    """The shape that changes is drawn last, so nothing hides it."""
    *others, shape = [random_shape(random) for _ in range(random.choice([1, 1, 2, 2, 3, 4, 6, 12]))]
    side, background = random.choice([96, 128, 224, 320]), random.choice(["white", "lightblue", "beige", "#203040"])
    others = [other for other in others if other.colour != shape.colour]
    return draw_scene([*others, shape], side, background), draw_scene(others + change(shape), side, background)


def another(random: Random, choices: tuple[str, ...], current: str) -> str:
    return random.choice([choice for choice in choices if choice != current])


def shape_colour(random: Random, photo: Image.Image) -> Pair:
    return scenes(random, lambda shape: [replace(shape, colour=another(random, COLOURS, shape.colour))])


def shape_form(random: Random, photo: Image.Image) -> Pair:
    return scenes(random, lambda shape: [replace(shape, form=another(random, FORMS, shape.form))])


def shape_position(random: Random, photo: Image.Image) -> Pair:
    step = random.uniform(0.04, 0.4)
    return scenes(random, lambda shape: [replace(shape, x=shape.x + (step if shape.x < 0.5 else -step))])


def shape_added(random: Random, photo: Image.Image) -> Pair:
    return scenes(random, lambda shape: [shape, replace(random_shape(random), colour="teal")])


def sentence(random: Random, words: int) -> str:
    return " ".join(random.choices(WORDS, k=words))


def draw_page(lines: list[str], size: tuple[int, int] = (600, 800), font_size: int = 20) -> Image.Image:
    image = Image.new("RGB", size, "white")
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(font_size)
    draw.rectangle((0, 0, size[0], 60), fill="navy")
    draw.text((30, 15), "Quarterly notes", "white", ImageFont.load_default(28))
    for number, line in enumerate(lines):
        draw.text((30, 90 + 1.6 * font_size * number), line, "black", font)
    return image


def text_page(random: Random, photo: Image.Image) -> Pair:
    """One template; all of the text differs, or three lines, or one."""
    lines = [sentence(random, 8) for _ in range(random.randint(4, 20))]
    rewritten = random.sample(range(len(lines)), random.choice([1, 3, len(lines)]))
    return draw_page(lines), draw_page(
        [sentence(random, 8) if n in rewritten else line for n, line in enumerate(lines)]
    )


def receipt(random: Random, photo: Image.Image) -> Pair:
    """The same purchases; only the number and the total differ."""
    items = [f"{sentence(random, 2)}  {random.uniform(1, 99):.2f}" for _ in range(random.randint(3, 12))]

    def draw() -> Image.Image:
        lines = [f"No. {random.randrange(10**5, 10**6)}", *items, f"TOTAL {random.uniform(100, 999):.2f}"]
        return draw_page(lines, (380, 600), 18)

    return draw(), draw()


def screenshot(random: Random, photo: Image.Image) -> Pair:
    """One application showing the same photograph; one message differs, or one more has arrived."""

    def draw(messages: list[str]) -> Image.Image:
        image = Image.new("RGB", (900, 600), "#f0f2f5")
        canvas, font = ImageDraw.Draw(image), ImageFont.load_default(20)
        canvas.rectangle((0, 0, 200, 600), fill="#263040")
        image.paste(photo.resize((180, 140)), (10, 10))
        for number, message in enumerate(messages):
            canvas.text((230, 30 + 60 * number), message, "black", font)
        return image

    messages = [sentence(random, 6) for _ in range(random.randint(3, 8))]
    return draw(messages), draw([*messages[: random.choice([-1, None])], sentence(random, 6)])


def product_label(random: Random, photo: Image.Image) -> Pair:
    """One carton, on white or in a scene, with other words on its label and at times another colour."""
    backdrop = photo.resize((400, 400)) if random.random() < 0.4 else Image.new("RGB", (400, 400), "white")
    grounds = random.choice([["ivory"] * 2, random.sample(["ivory", "gold", "pink", "skyblue", "tomato"], 2)])

    def draw(label: str, ground: str) -> Image.Image:
        image = backdrop.copy()
        image.paste(photo.resize((200, 340)), (100, 30))
        canvas = ImageDraw.Draw(image)
        canvas.rectangle((130, 290, 270, 340), fill=ground)
        canvas.text((200, 315), label, "black", ImageFont.load_default(30), anchor="mm")
        return image

    first, second = map(draw, random.sample(["250 ml", "500 ml", "1 litre", "750 g", "Vanilla", "Lemon"], 2), grounds)
    return first, second


def product_colour(random: Random, photo: Image.Image) -> Pair:
    """One shaded object in two colours."""
    shading = np.asarray(photo.convert("L").resize((300, 300)))[..., None] / 400 + 0.36
    outline = draw_scene([Shape(random.choice(FORMS), "white", 0.5, 0.5, 0.42)], 300, "black").convert("L")

    def draw(colour: tuple[int, int, int]) -> Image.Image:
        dyed = Image.fromarray((shading * colour).astype(np.uint8))
        return Image.composite(dyed, Image.new("RGB", (300, 300), "white"), outline)

    first, second = random.sample([(220, 40, 40), (40, 170, 60), (50, 80, 220), (240, 200, 30), (150, 60, 190)], 2)
    return draw(first), draw(second)


def mock_up(random: Random, photo: Image.Image) -> Pair:
    """One photographed scene, with another print set into it."""
    photo = photo.resize((320, 320))

    def draw() -> Image.Image:
        image = photo.copy()
        image.paste(draw_scene([random_shape(random) for _ in range(12)], 110, random.choice(COLOURS)), (105, 105))
        return image

    return draw(), draw()


def meme_text(random: Random, photo: Image.Image) -> Pair:
    """One photograph under two captions, in a bar or over the picture."""
    photo, in_bar = photo.resize((400, 320)), random.random() < 0.5

    def draw() -> Image.Image:
        image = Image.new("RGB", (400, 390 if in_bar else 320), "white")
        image.paste(photo, (0, image.height - 320))
        ink, stroke = ("black", 0) if in_bar else ("white", 2)
        text, font = sentence(random, 3).upper(), ImageFont.load_default(28)
        ImageDraw.Draw(image).text((200, 35), text, ink, font, "mm", stroke_width=stroke, stroke_fill="black")
        return image

    return draw(), draw()


def burst(random: Random, photo: Image.Image) -> Pair:
    """A fixed camera, with the middle of the scene moved between two frames."""
    photo = photo.resize((320, 320))
    subject = draw_scene([Shape("circle", "white", 0.5, 0.5, 0.18)], 320, "black").convert("L")
    moved = photo.rotate(random.uniform(8, 20), Image.Resampling.BICUBIC, translate=(random.randint(6, 14), 0))
    return photo, Image.composite(moved, photo, subject.filter(ImageFilter.GaussianBlur(4)))


LOOK_ALIKES: dict[str, Callable[[Random, Image.Image], Pair]] = {
    kind.__name__: kind
    for kind in (
        shape_colour, shape_form, shape_position, shape_added, text_page, receipt, screenshot,
        product_label, product_colour, mock_up, meme_text, burst,
    )
}  # fmt: skip
