"""The order of jobs and schedules, on both databases."""

from datetime import UTC, datetime, timedelta

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import select, text

from pairloom.curation.core.errors import PairloomError
from pairloom.service.jobs.queue import MAX_INTERRUPTIONS
from pairloom.service.jobs.schedules import fire_due, next_time
from pairloom.service.state.database import Database
from pairloom.service.state.home import HomeFolder
from pairloom.service.state.tables import Base, Job, Schedule, now
from tests.pairloom.service.serving import Inside, curating

TRAIN = {"kind": "train", "dataset": "a", "run": "run"}


@pytest.fixture
def served(tmp_path, database, end):
    service = Inside(tmp_path, database)
    yield service
    service.service.database.engine.dispose()


def states(served):
    served.tick()
    return [job["state"] for job in reversed(served.client.get("/api/jobs").json())]


def test_one_job_at_a_time_on_a_dataset_however_it_is_spelt(served, end):
    (served.root / "link").symlink_to(served.root / "a")
    for dataset in ("a", f"file://{served.root}/link/", "b", "c"):
        served.submit(curating(dataset))
    assert states(served) == ["running", "queued", "running", "queued"]
    end(3, 0)
    assert states(served) == ["running", "queued", "succeeded", "running"]
    end(1, 1)
    assert states(served) == ["failed", "running", "succeeded", "running"]
    assert [job["id"] for job in served.client.get("/api/jobs?dataset=a&before=2").json()] == [1]
    assert 'pairloom_jobs{state="running"} 2.0' in served.client.get("/metrics").text


def test_followers_wait_are_skipped_and_come_back_with_a_retry(served, end):
    served.submit(curating("a"), TRAIN)
    served.submit({"kind": "gc", "dataset": "a", "keep": 1}, after=1)
    assert states(served) == ["running", "queued", "queued"]
    end(1, 1)
    assert states(served) == ["failed", "skipped", "skipped"]
    assert "retry that one first" in served.client.post("/api/jobs/2/retry").json()["detail"]
    served.client.post("/api/jobs/1/retry").raise_for_status()
    assert states(served) == ["running", "queued", "queued"]
    end(1, 0)
    assert states(served) == ["succeeded", "running", "running"], "a run does not hold up its dataset"
    end(3, 0)
    served.submit(TRAIN)
    for number in (2, 4):
        served.client.post(f"/api/jobs/{number}/cancel").raise_for_status()
    assert states(served) == ["succeeded", "running", "succeeded", "cancelled"]
    end(2, 130)
    assert states(served) == ["succeeded", "cancelled", "succeeded", "cancelled"]
    assert [served.client.post(f"/api/jobs/1/{verb}").status_code for verb in ("cancel", "retry")] == [409, 409]


def test_a_job_that_vanishes_starts_again_but_not_for_ever(served, end):
    served.submit(curating("a"))
    for _ in range(MAX_INTERRUPTIONS + 1):
        assert states(served) == ["running"]
        end(1)
    assert states(served) == ["failed"]


def test_a_schedule_catches_up_once_and_never_overlaps_itself(served, end):
    steps = [curating("a", "crawl/{date}.csv"), TRAIN | {"run": "runs/{date}-{time}"}]
    plan = {"name": "nightly", "cron": "30 3 * * *", "timezone": "Asia/Tokyo", "steps": steps}
    served.client.post("/api/schedules", json=plan).raise_for_status()
    assert served.client.post("/api/schedules", json=plan).status_code == 409

    def at(moment):
        with served.service.database.writing() as session:
            fire_due(session, moment)
        return states(served)

    late = datetime(2090, 3, 10, 12, tzinfo=UTC)
    assert at(now() - timedelta(days=1)) == []
    assert at(late) == at(late + timedelta(days=5)) == ["running", "queued"]
    assert served.job(1)["spec"]["sources"] == [f"{served.root}/crawl/2090-03-10.csv"]
    assert served.job(2)["target"] == f"{served.root}/runs/2090-03-10-0330"
    for number in (1, 2):
        end(number, 0)
        served.tick()
    assert 'last_success_timestamp_seconds{schedule="nightly"}' in served.client.get("/metrics").text
    assert at(late + timedelta(days=5))[2:] == ["running", "queued"]
    end(3, 1)
    served.tick()
    assert at(late + timedelta(days=5))[2:] == ["failed", "skipped"]
    served.client.patch("/api/schedules/1", json={"paused": True}).raise_for_status()
    assert len(at(late + timedelta(days=50))) == 4
    served.client.delete("/api/schedules/1").raise_for_status()
    assert served.job(1)["schedule"] is None


def test_a_change_to_a_schedule_keeps_the_fields_that_it_does_not_name(served):
    steps = [curating("a", "crawl/{date}.csv", **{"filter.min_side": 64}), TRAIN]
    plan = {"name": "nightly", "cron": "30 3 * * *", "steps": steps, "webhook": "https://hooks.test/secret"}
    before = served.client.post("/api/schedules", json=plan).json()

    def changed(**fields):
        return served.client.patch("/api/schedules/1", json=fields)

    after = changed(cron="15 4 * * *", paused=True).json()
    assert after == before | {"cron": "15 4 * * *", "paused": True, "next_run": after["next_run"]}
    assert "T04:15" in after["next_run"]
    assert served.service.database.all(select(Schedule.webhook)) == [plan["webhook"]]
    for mistake, cause in [
        ({"timezone": "Berlin"}, "not a time zone"),
        ({"name": None}, "name: "),
        ({"paused": None}, "paused: "),
        ({"steps": [curating("/etc")]}, "outside the service's roots"),
    ]:
        refusal = changed(**mistake)
        assert refusal.status_code == 422 and cause in refusal.json()["detail"]
    assert served.client.get("/api/schedules/1").json() == after
    assert changed(webhook=None).json()["webhook"] is None
    assert served.client.patch("/api/schedules/2", json={"name": "other"}).status_code == 404


def test_a_daily_time_comes_once_on_the_days_that_clocks_change():
    def following(moment):
        return next_time("30 2 * * *", "Europe/Berlin", moment).astimezone(UTC)

    assert following(datetime(2030, 3, 30, 12, tzinfo=UTC)) == datetime(2030, 3, 31, 1, tzinfo=UTC)
    autumn = following(datetime(2030, 10, 26, 12, tzinfo=UTC))
    assert autumn == datetime(2030, 10, 27, 0, 30, tzinfo=UTC)
    for minutes in (0, 45):
        assert following(autumn + timedelta(minutes=minutes)) == datetime(2030, 10, 28, 1, 30, tzinfo=UTC)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"cron": "0 0 3 * * mon"}, "five fields"),
        ({"cron": "0 25 * * *"}, "bad hour"),
        ({"cron": "0 0 31 2 *"}, "bad day-of-month"),
        ({"timezone": "Berlin"}, "not a time zone"),
        ({"steps": [curating("a", **{"filter.min_sid": 3})]}, "did you mean 'filter.min_side'"),
    ],
)
def test_a_mistake_in_a_schedule_is_named_at_once(inside, change, cause):
    plan = {"name": "weekly", "cron": "0 3 * * mon", "steps": [curating()]} | change
    response = inside.client.post("/api/schedules", json=plan)
    assert response.status_code == 422 and cause in response.json()["detail"]


def test_a_job_that_cannot_be_read_fails_alone(inside):
    assert "once resolved" in inside.submit(curating("a", "s/" * 2047), expect=422)
    inside.submit(curating("a"))
    with inside.service.database.writing() as session:
        session.get(Job, 1).spec = {"kind": "unknown"}
    job = inside.ended(1)
    assert (job["state"], job["interruptions"]) == ("failed", 0) and "unknown" in job["message"]


def test_migrations_make_the_tables_and_guard_format_and_home(served, database, tmp_path):
    with pytest.raises(PairloomError, match="another home"):
        Database(HomeFolder(tmp_path / "elsewhere"), database)
    with served.service.database.engine.begin() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []
        connection.execute(text("UPDATE alembic_version SET version_num = '999'"))
    with pytest.raises(PairloomError, match="format 999; upgrade pairloom"):
        Database(served.service.home, database)
