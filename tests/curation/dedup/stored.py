import io

from pairloom.curation.dedup.picture import Picture
from pairloom.curation.images.prepare import prepare
from pairloom.curation.images.settings import ImageSettings


def stored(image, short_side=256):
    """The JPEG that a dataset would keep of a Pillow image."""
    file = io.BytesIO()
    image.save(file, "BMP")
    return prepare(file.getvalue(), ImageSettings(short_side=short_side)).jpeg


def picture(image, short_side=256):
    return Picture(stored(image, short_side))
