from pydantic import PositiveInt

from pairloom.curation.core.config import Section

KINDS = ("retrieval", "zeroshot", "linear", "segmentation", "depth", "normals", "referring")
PATHS = tuple(f"eval.{name}" for name in (*KINDS, "templates", "labels"))


class EvalSettings(Section):
    every: PositiveInt | None = None
    """Steps between evaluations. Unset, the model is evaluated at the last step alone."""
    retrieval: str | None = None
    """Images with captions, as for `eval retrieval`."""
    zeroshot: str | None = None
    """Class folders, as for `eval zeroshot`."""
    templates: tuple[str, ...] = ()
    """Prompts for `eval.zeroshot`, with `{}` for the label, or `@FILE` with one on each line."""
    language: str | None = None
    """Use this language's built-in prompts for `eval.zeroshot`."""
    labels: str | None = None
    """A file that names the classes of `eval.zeroshot`: on each line a folder, a comma or tab, and its label."""
    linear: str | None = None
    """Class folders, as for `eval linear`."""
    segmentation: str | None = None
    """COCO instances, or images with label images, as for `eval segmentation`."""
    depth: str | None = None
    """Images with depth maps, as for `eval depth`."""
    normals: str | None = None
    """Images with surface normals, as for `eval normals`."""
    referring: str | None = None
    """Images with phrases and boxes, as for `eval referring`. Scored while the run has a decoder."""

    @property
    def kinds(self) -> list[str]:
        return [kind for kind in KINDS if getattr(self, kind)]
