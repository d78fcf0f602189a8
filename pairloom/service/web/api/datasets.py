"""Datasets, their versions and reports, and the review of their duplicates."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from fastapi import APIRouter, HTTPException, Response
from pydantic import BaseModel, StrictBool

from pairloom.curation.dataset.manifest import read_manifest, versions
from pairloom.curation.dataset.reader import Dataset, open_dataset
from pairloom.curation.dedup.reviews import (
    PlaceholderReview,
    Review,
    record_review,
    reviews_since,
)
from pairloom.curation.report.explain import explain
from pairloom.service import places, tokens
from pairloom.service.fields import Body, Text
from pairloom.service.jobs import queue
from pairloom.service.jobs.specs import Curate
from pairloom.service.review_queue import Candidate, HeldImage, ImageId, ReviewQueue, Verdict
from pairloom.service.service import Service
from pairloom.service.state.database import audit
from pairloom.service.web.access import Admin, Reviewer, Running, Viewer
from pairloom.service.web.api.jobs import JobSummary
from pairloom.service.web.api.parameters import Limit, Number, Offset, OptionalNumber

router = APIRouter(prefix="/api/datasets", tags=["datasets"])
_VERSIONS_SHOWN = 20


class Version(BaseModel):
    version: int
    created: datetime
    pairs: int
    samples: int
    sources: int
    embedded: bool


class DatasetView(places.Listed):
    versions: list[Version]
    unpublished_reviews: int


class Decision(Body):
    first: ImageId
    second: ImageId
    same: StrictBool


class HeldDecision(Body):
    image: ImageId
    keep: StrictBool
    """True restores what is held out. False drops a placeholder; a copy of a removed image needs a takedown."""


@contextmanager
def opened(service: Service, number: int, version: int | None = None) -> Iterator[Dataset]:
    location = places.location_of(service.database, "dataset", number)
    with service.policy.confining():
        yield open_dataset(location, version)


@router.get("")
def list_datasets(service: Running) -> list[places.Listed]:
    """Those that a job has made or used, and those that were added."""
    return places.listed(service.database, "dataset")


@router.post("", status_code=201)
def add_dataset(new: places.New, service: Running, token: Admin) -> places.Listed:
    """List a dataset that was made from the command line."""
    with service.policy.confining():
        location = open_dataset(service.policy.located_exactly(new.location)).url
    return places.add(service.database, "dataset", location, token.name)


@router.delete("/{number}", status_code=204)
def unlist_dataset(number: Number, service: Running, token: Admin) -> None:
    """Its files stay."""
    places.forget(service.database, "dataset", number, token.name)


@router.get("/{number}")
def show_dataset(number: Number, service: Running) -> DatasetView:
    """With its 20 newest versions."""
    with opened(service, number) as dataset:
        numbers = sorted(versions(dataset.store), reverse=True)[:_VERSIONS_SHOWN]
        shown = [
            Version(
                version=manifest.version,
                created=manifest.created,
                pairs=sum(part.pair_count for part in manifest.parts),
                samples=sum(part.sample_count for part in manifest.parts),
                sources=len(manifest.sources),
                embedded=bool(manifest.reference),
            )
            for manifest in (read_manifest(dataset.store, version) for version in numbers)
        ]
        waiting = reviews_since(dataset.store, dataset.manifest.created)
    return DatasetView(id=number, location=dataset.url, versions=shown, unpublished_reviews=waiting)


@router.get("/{number}/report")
def read_report(number: Number, service: Running, version: OptionalNumber = None) -> dict[str, Any]:
    with opened(service, number, version) as dataset:
        return dataset.report()


@router.get("/{number}/explain")
def explain_name(number: Number, name: Text, service: Running, version: OptionalNumber = None) -> dict[str, Any]:
    """What became of a URL, path, id or key."""
    with opened(service, number, version) as dataset:
        return explain(dataset, name)


@router.get("/{number}/queue")
def list_pairs_to_review(
    number: Number,
    service: Running,
    verdict: Verdict = "doubtful",
    name: Text | None = None,
    offset: Offset = 0,
    limit: Limit = 20,
) -> list[Candidate | HeldImage]:
    """What is undecided in the newest version: doubtful or merged pairs, held images, or dropped placeholders."""
    with opened(service, number) as dataset:
        return ReviewQueue(dataset).page(verdict, offset, limit, name)


@router.get("/{number}/images/{image}", response_class=Response, responses={200: {"content": {"image/jpeg": {}}}})
def read_image(number: Number, image: ImageId, service: Running, token: Viewer) -> Response:
    with opened(service, number) as dataset:
        if (waiting := ReviewQueue(dataset)).resembled(image) and not tokens.has_role(token, "reviewer"):
            raise HTTPException(403, "this may be a removed picture, so only a reviewer may see it")
        return Response(waiting.jpeg(image), media_type="image/jpeg")


@router.post("/{number}/reviews", status_code=201)
def decide_pair(
    number: Number, decision: Decision | HeldDecision, service: Running, token: Reviewer
) -> Review | PlaceholderReview:
    """It holds from the next version on. The latest decision on a pair or image wins."""
    with opened(service, number) as dataset:
        if isinstance(decision, HeldDecision):
            review = ReviewQueue(dataset).decide_held(decision.image, decision.keep, token.name)
        else:
            first, second = map(ReviewQueue(dataset).key_of, (decision.first, decision.second))
            review = record_review(dataset.store, first, second, decision.same, token.name)
    if isinstance(review, Review):
        action, keys = "same" if review.same else "different", f"{review.first} {review.second}"
    else:
        action, keys = "keep" if review.keep else "drop", review.key
    with service.database.writing() as session:
        audit(session, token.name, f"review.{action}", f"{dataset.url}: {keys}")
    return review


@router.post("/{number}/publish", status_code=201)
def publish_reviews(number: Number, service: Running, token: Reviewer) -> JobSummary:
    """Submit a curation without new sources or settings: the one job that a reviewer may start."""
    location = places.location_of(service.database, "dataset", number)
    spec = Curate(kind="curate", dataset=location).admitted(service.policy)
    with service.database.writing() as session:
        (job,) = queue.submit(session, [spec], token.name)
    return JobSummary.of(job, service)
