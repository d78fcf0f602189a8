"""Rows that a dataset holds out for review: a product beside a removed one, and a photo under many headlines."""

from PIL import ImageDraw, ImageFont

from benchmarks.drawn_photos import drawn_photo
from tests.drawing import encoded

HEADLINES = [
    "Markets tumble after rate decision",
    "Village choir wins national prize",
    "Storm closes mountain passes",
    "Scientists map deep ocean trench",
    "Mayor resigns amid budget row",
    "Striker signs record contract",
    "Museum returns stolen bronzes",
    "Farmers protest diesel prices",
    "Airline cancels winter routes",
    "Bakery celebrates hundred years",
    "Teachers demand smaller classes",
    "Volcano ash grounds helicopters",
]


def carton(label, side=400):
    image = drawn_photo(5).resize((400, 400))
    canvas = ImageDraw.Draw(image)
    canvas.rectangle((100, 290, 300, 340), fill="ivory")
    canvas.text((200, 315), label, "black", ImageFont.load_default(30), anchor="mm")
    image = encoded(image.resize((side, side)))
    return {"id": f"{label} {side}", "image": image, "text": f"A carton of {label}", "lang": "en", "shelf": "drinks"}


def headlines(numbers, seed=7):
    image = encoded(drawn_photo(seed).resize((120, 90)))
    return [{"id": f"story-{seed}-{n}", "image": image, "text": HEADLINES[n], "lang": "en"} for n in numbers]
