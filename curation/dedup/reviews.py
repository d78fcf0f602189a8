"""People's decisions on images, which overrule comparisons and guesses in every later version."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from pydantic import BaseModel, ValidationError

from pairloom.curation.core.errors import PairloomError, UsageError
from pairloom.curation.core.store import Store
from pairloom.curation.dedup.matches import match_row

_FOLDER = "reviews"
_PLACEHOLDERS = f"{_FOLDER}/placeholders"


class Review(BaseModel, frozen=True):
    first: str
    second: str
    same: bool
    who: str
    when: datetime

    @property
    def pair(self) -> frozenset[str]:
        return frozenset((self.first, self.second))


class PlaceholderReview(BaseModel, frozen=True):
    key: str
    keep: bool
    """True for a real picture, and false for a placeholder."""
    who: str
    when: datetime


def signature(review: Review | PlaceholderReview) -> dict[str, str]:
    """The evidence in the ledger for what a review has changed."""
    return {"method": "review", "who": review.who, "when": review.when.isoformat(timespec="seconds")}


def record_review(store: Store, first_key: str, second_key: str, same: bool, who: str) -> Review:
    if first_key == second_key:
        raise UsageError(f"both name the image {first_key}; exact copies are always one sample")
    review = Review(first=first_key, second=second_key, same=same, who=who, when=datetime.now(UTC))
    store.put(_FOLDER, ".json", review.model_dump_json().encode())
    return review


def read_reviews(store: Store) -> list[Review]:
    """The latest review of each pair, oldest first."""
    latest = {review.pair: review for review in _oldest_first(store, _FOLDER, Review)}
    return sorted(latest.values(), key=lambda review: review.when)


def record_placeholder_review(store: Store, key: str, keep: bool, who: str) -> PlaceholderReview:
    review = PlaceholderReview(key=key, keep=keep, who=who, when=datetime.now(UTC))
    store.put(_PLACEHOLDERS, ".json", review.model_dump_json().encode())
    return review


def read_placeholder_reviews(store: Store) -> dict[str, PlaceholderReview]:
    """The latest review of each image."""
    return {review.key: review for review in _oldest_first(store, _PLACEHOLDERS, PlaceholderReview)}


def reviews_since(store: Store, moment: datetime) -> int:
    """How many decisions of either kind are newer."""
    times = [review.when for review in read_reviews(store)]
    times += [review.when for review in read_placeholder_reviews(store).values()]
    return sum(when > moment for when in times)


def _oldest_first[ReviewT: (Review, PlaceholderReview)](
    store: Store, folder: str, kind: type[ReviewT]
) -> list[ReviewT]:
    reviews = []
    for name in store.names(folder):
        try:
            reviews += [kind.model_validate_json(store.read(name))] if name.endswith(".json") else []
        except ValidationError:
            raise PairloomError(f"the review {store.url(name)} is damaged") from None
    return sorted(reviews, key=lambda review: review.when)


class Contender(NamedTuple):
    """Of two samples that become one, the lesser in this order survives."""

    unpublished: bool
    smallness: int
    key: str
    segment: str


class Overrides:
    """What the reviews change. Applied to their own result they change nothing, so versions stay stable."""

    def __init__(
        self, reviews: Sequence[Review], samples: Mapping[str, Contender], survivors: Mapping[str, str]
    ) -> None:
        """`survivors` gives the sample of each reviewed image in the dataset; `samples` has all of those images."""
        reviews = [review for review in reviews if review.pair <= survivors.keys()]
        self._samples = samples
        self._decided = {review.pair for review in reviews}
        self._freed: set[str] = set()
        self._joined: dict[str, tuple[Contender, Review]] = {}
        survivors, apart = dict(survivors), [review for review in reviews if not review.same]
        for review in apart:
            if survivors[review.first] == survivors[review.second]:
                freed = review.first if survivors[review.second] == review.second else review.second
                survivors[freed] = freed
                self._freed.add(freed)
        for review in (review for review in reviews if review.same):
            both = {survivors[key] for key in review.pair}
            if len(both) == 1 or any({survivors[key] for key in veto.pair} == both for veto in apart):
                continue
            winner, loser = sorted(samples[key] for key in both)
            survivors = {key: winner.key if sample == loser.key else sample for key, sample in survivors.items()}
            followers = [key for key, (sample, _) in self._joined.items() if sample == loser]
            self._joined |= dict.fromkeys([loser.key, *followers], (winner, review))

    @property
    def joins(self) -> bool:
        """Whether any two samples become one."""
        return bool(self._joined)

    def apply(self, segment: str, matches: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
        """Rewrites the matches of one segment."""
        rows = [self._reviewed(key, segment, key) for key in self._joined if self._samples[key].segment == segment]
        for match in matches:
            key, other = match["key"], match["other"]
            if match["verdict"] == "doubtful":
                is_open = frozenset((key, other)) not in self._decided and not {key, other} & self._joined.keys()
                rows += [match] if is_open else []
            elif key not in self._freed:
                rows.append(self._reviewed(key, segment, other) if other in self._joined else match)
        return rows

    def _reviewed(self, key: str, segment: str, former_sample: str) -> dict[str, Any]:
        winner, review = self._joined[former_sample]
        return match_row((key, segment), "merged", "reviewed_same", signature(review), (winner.key, winner.segment))
