"""Texts that stand where a description should be and describe nothing."""

import re

_EXTENSION = re.compile(r"\.(jpe?g|jfif|png|gif|webp|avif|bmp|tiff?|svg|heic|cr2|nef|dng|psd)$", re.IGNORECASE)
_MACHINE_NAME = re.compile(
    r"_?(img|dsc[nf]?|dcim|pxl|mg|imgp|cimg|pict|dji|gopr|mvimg|sam|fb_img|p(?=\d{7}))[ _-]?e?\d{3}[\d _()-]*(wa\d+)?"
    r"([ _-]?(copy|edit(ed)?|scaled|hdr|\d+x\d+))*"
    r"|(screen ?shot|whatsapp image|bildschirmfoto)[ _-]\d{4}[\d\W_]*((at|um)[\d\W_]*([ap]m)?[\d\W_]*)?"
    r"|(?=.*\d)[0-9a-f-]{16,}|\d{5,}([ _][0-9a-f]{5,})+[ _][a-z]",
    re.IGNORECASE,
)
_ADDRESS = re.compile(r"(https?://|www\.)\S+", re.IGNORECASE)
# Removed before the look-up, so that "Image 3 of 12" is "image of". Not \W, which takes vowel signs too.
_NUMBERING = re.compile(r"[\d\s!-@\[-`{-~…–—«»“”：。（）【】]+")
# A file name this long is a description, once its extension is gone.
_DESCRIPTIVE_WORDS = 4
_PHRASES = """
    image, images, img, photo, photos, picture, pictures, pic, photograph, thumbnail, thumb, icon, logo, banner, avatar,
    graphic, untitled, no title, placeholder, spacer, blank, default, alt, alt text, caption, title, description, null,
    none, nan, undefined, n a, loading, slide, figure, fig, file, attachment, preview, advertisement, stock photo,
    image of, photo of, picture of, slide of, no image, no photo, no caption, no description, no image available,
    image not available, image not found, no photo description available, no alt text provided for this image,
    enter image description here, image description, product image, featured image, profile picture, profile photo,
    user avatar, gallery image, related image, embedded image, image placeholder, placeholder image, read more,
    click here, click to enlarge, click to zoom, click for larger image, enlarge, zoom, next, previous, untitled design,
    bild, foto, abbildung, ohne titel, vorschaubild, imagen, sin título, imagem, sem título, immagine, senza titolo,
    sans titre, afbeelding, zdjęcie, obraz, obrázek, bilde, billede, kuva, kép, resim, görsel, gambar, ảnh, hình ảnh,
    фото, изображение, картинка, фотография, без названия, зображення, εικόνα, صورة, تصویر, عكس, תמונה, चित्र, छवि, फोटो,
    图片, 图像, 照片, 圖片, 图, 无标题, 点击查看大图, 画像, 写真, イメージ, 無題, 이미지, 사진, รูปภาพ, ภาพ, รูป
"""
_BOILERPLATE = frozenset(phrase.strip() for phrase in _PHRASES.split(","))
_LONGEST = 60


def without_extension(text: str) -> str:
    return _EXTENSION.sub("", text) if text.count(" ") + 1 >= _DESCRIPTIVE_WORDS and "." in text[-5:] else text


def emptiness(text: str) -> str | None:
    """Why a text says nothing about its image, if it does not."""
    if _ADDRESS.fullmatch(text):
        return "url"
    if _EXTENSION.search(text[-5:]) or (len(text) <= _LONGEST and _MACHINE_NAME.fullmatch(text)):
        return "file_name"
    if len(text) <= _LONGEST and _NUMBERING.sub(" ", text.casefold()).strip() in _BOILERPLATE:
        return "boilerplate"
    return None
