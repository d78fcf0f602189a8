"""An operator's day in a real browser, on a dataset with a planted copy and hostile text."""

import os
import shutil
import sqlite3
from contextlib import closing

import pytest
from playwright.sync_api import expect, sync_playwright

import pairloom
from benchmarks.drawn_photos import drawn_photo
from tests.drawing import encoded
from tests.pairloom.service.serving import Served

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
HOSTILE = "\"'><img src=x onerror=document.body.remove()>"
# Cleaning takes tags out of captions, but leaves this.
CAPTION = "Boats at anchor \"' <img src=x onerror=document.body.remove() &lt {{ 7*7 }}"
PATIENCE = 120_000


@pytest.fixture
def page():
    complaints = []
    with sync_playwright() as playwright:
        flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        page = browser.new_page()
        page.set_default_timeout(PATIENCE)
        expect.set_options(timeout=PATIENCE)
        page.on("pageerror", lambda error: complaints.append(error))
        page.on("console", lambda message: "Content Security" in message.text and complaints.append(message.text))
        page.on("dialog", lambda dialog: dialog.accept())
        yield page
        browser.close()
    assert complaints == []


def click(page, name, role="link"):
    page.get_by_role(role, name=name, exact=True).first.click()


def job_succeeds(page, number):
    expect(page.locator("h1")).to_contain_text(f"Job {number} ")
    expect(page.locator("#summary .succeeded, #summary .failed")).to_be_visible()
    assert page.locator("#summary .succeeded").count(), page.locator("#log").inner_text()


def origins(served):
    return sorted(map(os.path.basename, pairloom.open_dataset(served.root / HOSTILE).samples()["origin"].to_pylist()))


def test_schedule_watch_review_and_take_down(page, tmp_path):
    with Served(tmp_path) as served:
        (photos := served.root / "photos").mkdir()
        for name, photo, caption in (
            ("original", drawn_photo(1), "A harbour in the morning"),
            (HOSTILE, drawn_photo(1).reduce(2), CAPTION),
            ("other", drawn_photo(2), "A field of stones"),
        ):
            (photos / f"{name}.jpg").write_bytes(encoded(photo))
            (photos / f"{name}.txt").write_text(caption)

        page.goto(f"{served.url}/schedules")
        page.get_by_label("Token").fill(served.token)
        click(page, "Sign in", "button")
        click(page, "New schedule")
        for field, value in {"dataset": HOSTILE, "sources": "fotos", "name": HOSTILE, "timezone": "Berlin"}.items():
            page.fill(f"[name={field}]", value)
        click(page, "Submit", "button")
        expect(page.get_by_role("alert")).to_contain_text("not a time zone")
        page.fill("[name=timezone]", "Europe/Berlin")
        click(page, "Submit", "button")
        click(page, "Edit")
        page.get_by_label("Steps").fill(page.get_by_label("Steps").input_value().replace("fotos", "photos"))
        page.get_by_label("Cron").fill("0 4 * * mon")
        click(page, "Save", "button")
        expect(page.get_by_role("link", name=HOSTILE)).to_be_visible()
        expect(page.locator("#schedules code")).to_have_text("0 4 * * mon")
        with closing(sqlite3.connect(served.home / "service.db", timeout=30)) as database, database:
            database.execute("UPDATE schedules SET next_run = '2020-01-06 02:00:00.000000'")
        click(page, "job 1")
        job_succeeds(page, 1)
        expect(page.locator("#log")).to_contain_text("$ pairloom curate")

        click(page, "Newest report")
        expect(page.get_by_text("Survivor of 2 images")).to_be_visible()
        page.go_back()
        click(page, "Dataset")
        expect(page.locator("h1")).to_have_text(HOSTILE)
        click(page, "Review duplicates")
        click(page, "Merged")
        copy = page.locator("figure").nth(1)
        expect(copy).to_contain_text(f"{HOSTILE}.jpg")
        expect(copy).to_contain_text("<img src=x onerror=document.body.remove()")
        page.wait_for_load_state("networkidle")
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True, True]
        assert origins(served) == ["original.jpg", "other.jpg"]
        page.keyboard.press("d")
        expect(page.get_by_text("No pair is waiting")).to_be_visible()
        click(page, "Publish decisions", "button")
        job_succeeds(page, 2)
        assert origins(served) == [f"{HOSTILE}.jpg", "original.jpg", "other.jpg"]

        click(page, "Dataset")
        page.fill("[name=name]", str(photos / "other.jpg"))
        click(page, "Look up", "button")
        expect(page.locator("#story")).to_contain_text("A field of stones")
        click(page, "Take it down")
        click(page, "Show what would be removed", "button")
        job_succeeds(page, 3)
        assert len(origins(served)) == 3
        click(page, "Remove for good", "button")
        job_succeeds(page, 4)
        assert origins(served) == [f"{HOSTILE}.jpg", "original.jpg"]
        assert not any(b"field of stones" in path.read_bytes() for path in served.home.rglob("*") if path.is_file())

        click(page, "Access")
        expect(page.locator("#audit")).to_contain_text("review.different")
        click(page, "Sign out", "button")
        expect(page.get_by_label("Token")).to_be_visible()
