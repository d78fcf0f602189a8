"""Drawn scenes of two coloured shapes, with captions in five languages."""

import math
import random
from dataclasses import dataclass
from typing import Self

from PIL import Image, ImageDraw

SIDE = 320
LANGUAGES = ("en", "de", "es", "ja", "zh")
# Spanish colours are masculine, and so are its names for these shapes.
_COLOURS = {
    (214, 40, 40): ("red", "rotes", "rojo", "赤い", "红色"),
    (30, 90, 220): ("blue", "blaues", "azul", "青い", "蓝色"),
    (35, 160, 70): ("green", "grünes", "verde", "緑の", "绿色"),
    (250, 210, 30): ("yellow", "gelbes", "amarillo", "黄色い", "黄色"),
    (135, 50, 180): ("purple", "violettes", "morado", "紫の", "紫色"),
    (250, 130, 20): ("orange", "oranges", "naranja", "オレンジ色の", "橙色"),
    (20, 20, 20): ("black", "schwarzes", "negro", "黒い", "黑色"),
    (250, 140, 190): ("pink", "pinkes", "rosa", "ピンクの", "粉色"),
}
_SHAPES = {
    3: ("triangle", "Dreieck", "triángulo", "三角形", "三角形"),
    4: ("square", "Quadrat", "cuadrado", "正方形", "正方形"),
    60: ("circle", "Kreis", "círculo", "円", "圆形"),
}
_SENTENCES = (
    "a {0} {1} and a {2} {3}",
    "ein {0} {1} und ein {2} {3}",
    "un {1} {0} y un {3} {2}",
    "{0}{1}と{2}{3}",
    "一个{0}{1}和一个{2}{3}",
)
_SMOOTHING = 2


@dataclass(frozen=True)
class Shape:
    corners: int
    colour: tuple[int, int, int]
    x: float
    y: float
    radius: float
    turn: float

    def words(self, language: int) -> tuple[str, str]:
        colour, name = _COLOURS[self.colour][language], _SHAPES[self.corners][language]
        return colour.removesuffix("s") + "r" if name == "Kreis" else colour, name


@dataclass(frozen=True)
class Scene:
    shapes: tuple[Shape, Shape]
    paper: tuple[int, int, int]

    @classmethod
    def random(cls, rng: random.Random) -> Self:
        angle = rng.uniform(0, math.tau)
        first, second = (
            Shape(
                corners=rng.choice(list(_SHAPES)),
                colour=colour,
                x=0.5 + side * 0.26 * math.cos(angle) + rng.uniform(-0.03, 0.03),
                y=0.5 + side * 0.26 * math.sin(angle) + rng.uniform(-0.03, 0.03),
                radius=rng.uniform(0.15, 0.22),
                turn=rng.uniform(-25, 25),
            )
            for side, colour in zip((1, -1), rng.sample(list(_COLOURS), 2), strict=True)
        )
        return cls((first, second), (rng.randint(222, 250), rng.randint(222, 250), rng.randint(222, 250)))

    def caption(self, lang: str) -> str:
        language = LANGUAGES.index(lang)
        sentence = _SENTENCES[language].format(*(word for shape in self.shapes for word in shape.words(language)))
        return sentence.replace("a orange", "an orange")

    def draw(self, side: int = SIDE) -> Image.Image:
        side *= _SMOOTHING
        image = Image.new("RGB", (side, side), self.paper)
        for shape in self.shapes:
            circle = (shape.x * side, shape.y * side, shape.radius * side)
            ImageDraw.Draw(image).regular_polygon(circle, shape.corners, shape.turn, fill=shape.colour)
        return image.reduce(_SMOOTHING)
