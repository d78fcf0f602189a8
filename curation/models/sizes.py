"""The published SigLIP 2 sizes, as they are pretrained."""

from pairloom.curation.models.architecture import Architecture, Tower

NAFLEX_LENGTHS = (128, 256, 576, 784, 1024)

_B = Tower(width=768, depth=12, heads=12, mlp_width=3072)
_L = Tower(width=1024, depth=24, heads=16, mlp_width=4096)
_SO400M = Tower(width=1152, depth=27, heads=16, mlp_width=4304)
_G = Tower(width=1536, depth=40, heads=16, mlp_width=6144)


def _size(vision: Tower, text: Tower, patch_size: int) -> Architecture:
    return Architecture(
        vision=vision, text=text, image_size=256, patch_size=patch_size, vocabulary=256_000, context_length=64
    )


SIZES = {
    "B/32": _size(_B, _B, 32),
    "B/16": _size(_B, _B, 16),
    "L/16": _size(_L, _L, 16),
    "So400m/16": _size(_SO400M, _SO400M, 16),
    "g/16": _size(_G, _SO400M, 16),
}
