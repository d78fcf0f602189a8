"""`review`: lists the images that wait for a person, and records decisions on them."""

import getpass
from typing import Any

from pairloom.curation.core.errors import PairloomError, UsageError
from pairloom.curation.core.locations import Location
from pairloom.curation.dataset.reader import Dataset, open_dataset
from pairloom.curation.dedup import placeholders
from pairloom.curation.dedup.reviews import read_reviews, record_placeholder_review, record_review
from pairloom.curation.report import explain
from pairloom.curation.takedown.held import held_images, origins_of, removed_key
from pairloom.curation.takedown.removals import Takedowns


def doubtful_pairs(dataset: Location, version: int | None = None) -> list[dict[str, Any]]:
    """What waits for a review: look-alikes that were kept apart, then held images. `reason` says which each is."""
    opened = open_dataset(dataset, version)
    decided = {review.pair for review in read_reviews(opened.store)}
    pairs = [pair for pair in explain.doubtful_pairs(opened) if frozenset((pair["key"], pair["other"])) not in decided]
    pairs = [pair | {"reason": "look_alike"} for pair in pairs] + [
        {
            "key": key,
            "other": removed_key(rows[0]),
            "detail": rows[0]["detail"],
            "reason": rows[0]["reason"],
            "pairs": len(rows),
        }
        for key, rows in held_images(opened).items()
    ]
    origins = origins_of(opened, [pair[side] for pair in pairs for side in ("key", "other")])
    return [pair | {"origin": origins.get(pair["key"]), "other_origin": origins.get(pair["other"])} for pair in pairs]


def review(
    dataset: Location,
    first: str,
    second: str | None = None,
    *,
    same: bool | None = None,
    keep: bool | None = None,
    by: str | None = None,
    version: int | None = None,
) -> dict[str, Any]:
    """Records that two images are the `same` or not, or whether to `keep` one that may be a placeholder.

    Images are named as for `explain`, and the next `curate` applies the decision. But an image that is held for
    resembling a removed one, and is called the same, is taken down at once: `takedown` in the result tells of that.
    """
    opened, who = open_dataset(dataset, version), by or getpass.getuser()
    if second is not None and same is not None and keep is None:
        return _review_pair(opened, (first, second), same, who)
    if second is not None or same is not None or keep is None:
        raise UsageError("give two images and `same`, or one image and `keep`")
    pair = explain.pair_of_image(opened, first)
    if removed := removed_key(pair):
        raise _needs_removed_key(pair["key"], removed)
    if keep and pair["reason"] not in (placeholders.REASON, placeholders.SUSPECT) and pair["verdict"] == "dropped":
        raise PairloomError(f"{first} was dropped as {pair['reason']}; `keep` overrules only the placeholder filter")
    return record_placeholder_review(opened.store, placeholders.judged_key(pair), keep, who).model_dump(mode="json")


def _review_pair(dataset: Dataset, names: tuple[str, str], same: bool, who: str) -> dict[str, Any]:
    # An example file that was taken down has a key, but is in no ledger.
    removed = set(Takedowns.read(dataset.store).removal.keys)
    pairs: list[dict[str, Any]] = [
        {"key": name, "reason": None} if name in removed else explain.pair_of_image(dataset, name) for name in names
    ]
    first, second = (pair["key"] for pair in pairs)
    outcome, remaining = {}, [pair for pair in pairs if pair["key"] not in removed]
    if not remaining:
        raise PairloomError("both images were taken down, which cannot be undone")
    if len(remaining) == 1 and same:
        outcome["takedown"] = _take_down(dataset, remaining[0])
    elif len(remaining) == 2 and (held := next(filter(removed_key, remaining), None)):
        raise _needs_removed_key(held["key"], removed_key(held))
    return record_review(dataset.store, first, second, same, who).model_dump(mode="json") | outcome


def _take_down(dataset: Dataset, pair: dict[str, Any]) -> dict[str, Any]:
    if not removed_key(pair):
        raise PairloomError(f"{pair['key']} is not held for review; to remove it for good, use `pairloom takedown`")
    # Other reviews need not wait for Beam's and the trainer's modules to load.
    from pairloom.api.takedown import takedown

    return takedown(dataset.url, pair["key"])


def _needs_removed_key(held: str, removed: str | None) -> PairloomError:
    return PairloomError(
        f"{held} resembles an image that was taken down; decide that first: {held} {removed} same|different"
    )
