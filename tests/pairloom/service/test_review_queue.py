from random import Random

import pairloom
from benchmarks.drawn_photos import drawn_photo
from benchmarks.look_alikes import LOOK_ALIKES
from pairloom.curation.dataset.packs import image_key
from tests.drawing import encoded, write_table
from tests.held import carton, headlines
from tests.upkeep import in_this_process  # noqa: F401


def test_doubts_and_merges_across_sources_leave_the_queue_once_decided(inside):
    label, relabelled = LOOK_ALIKES["product_label"](Random(0), drawn_photo(0))
    tables = {
        "a": {"label": label, "photo": drawn_photo(1)},
        "b": {"relabelled": relabelled, "copy": drawn_photo(1).reduce(2)},
    }
    for name, images in tables.items():
        rows = [{"id": key, "image": encoded(image), "text": f"the {key} here"} for key, image in images.items()]
        write_table(inside.root / f"{name}.parquet", rows)
    pairloom.curate(inside.root / "*.parquet", inside.root / "dataset", workers=1)
    inside.client.post("/api/datasets", json={"location": "dataset"}).raise_for_status()

    def waiting(**query):
        return inside.client.get("/api/datasets/1/queue", params=query).json()

    ((doubt,), (merge,)) = waiting(), waiting(verdict="merged")
    assert {doubt["first"]["id"], doubt["second"]["id"]} == {"label", "relabelled"}
    (listed,) = pairloom.doubtful_pairs(inside.root / "dataset")
    assert {listed["origin"], listed["other_origin"]} == {doubt["first"]["origin"], doubt["second"]["origin"]}
    assert (merge["first"]["id"], merge["second"]["texts"]) == ("photo", ["the copy here"])
    assert (waiting(verdict="merged", name="copy"), waiting(name="copy"), waiting(offset=1)) == ([merge], [], [])
    images = [pair[side]["image"] for pair in (doubt, merge) for side in ("first", "second")]
    jpegs = [inside.client.get(f"/api/datasets/1/images/{image}").content for image in images]
    assert [image_key(jpeg) for jpeg in jpegs] == [image[-24:] for image in images]

    decision, reviewer = {"first": images[0], "second": images[1], "same": True}, inside.bearer("reviewer")
    unknown = decision | {"second": images[1][:-24] + "0" * 24}
    assert inside.client.post("/api/datasets/1/reviews", json=unknown, headers=reviewer).status_code == 404
    assert inside.client.post("/api/datasets/1/reviews", json=decision, headers=reviewer).json()["who"] == "a reviewer"
    assert (waiting(), inside.client.get("/api/datasets/1").json()["unpublished_reviews"]) == ([], 1)
    assert pairloom.doubtful_pairs(inside.root / "dataset") == []


def test_held_images_are_shown_from_staging_and_a_reviewer_restores_them(inside):
    out, reviewer = inside.root / "dataset", inside.bearer("reviewer")
    pairloom.curate(write_table(inside.root / "a.parquet", [carton("Lemon 250 ml"), *headlines(range(9))]), out)
    pairloom.takedown(out, "Lemon 250 ml 400")
    later = [
        carton("Lemon 300 ml") | {"text": 'Lemon <b>or</b> lime & "ice"'},
        *headlines([9]),
        *headlines(range(10), seed=8),
    ]
    pairloom.curate(write_table(inside.root / "b.parquet", later), out)
    inside.client.post("/api/datasets", json={"location": "dataset"}).raise_for_status()

    def waiting(verdict):
        return inside.client.get("/api/datasets/1/queue", params={"verdict": verdict}).json()

    late, suspect, dropped = *sorted(waiting("held"), key=lambda one: one["reason"]), *waiting("placeholder")
    assert (suspect["held"]["texts"], suspect["removed"]) == (['Lemon or lime & "ice"'], "Lemon 250 ml 400")
    assert (late["pairs"], len(late["published_texts"]), dropped["pairs"]) == (1, 5, 10)
    page = inside.client.get("/datasets/1/review?verdict=held").text
    assert "Lemon or lime &amp;" in page and "Same: remove for good" in page and "Placeholder: drop all" in page
    picture, viewer = f"/api/datasets/1/images/{suspect['held']['image']}", inside.bearer("viewer")
    assert inside.client.get(picture, headers=viewer).status_code == 403
    erasing = {"image": suspect["held"]["image"], "keep": False}
    assert "takedown" in inside.client.post("/api/datasets/1/reviews", json=erasing, headers=reviewer).json()["detail"]
    for one in (late, suspect, dropped):
        image = one["held"]["image"]
        assert image_key(inside.client.get(f"/api/datasets/1/images/{image}", headers=reviewer).content) == one["key"]
        inside.client.post(
            "/api/datasets/1/reviews", json={"image": image, "keep": True}, headers=reviewer
        ).raise_for_status()
    assert waiting("held") == waiting("placeholder") == []
    assert inside.client.get("/api/datasets/1").json()["unpublished_reviews"] == 3
    assert pairloom.curate([], out).report()["reasons"] == {"exact_duplicate": 18, "takedown": 1}
