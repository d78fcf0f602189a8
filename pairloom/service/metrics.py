"""Prometheus metrics. Those about jobs are read from the database, so a restart does not reset them."""

from collections.abc import Iterator
from typing import get_args

from prometheus_client import CollectorRegistry, Histogram
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from sqlalchemy import func, select

from pairloom.service.jobs.queue import State
from pairloom.service.state.database import Database
from pairloom.service.state.tables import Job, Schedule, WebhookDelivery, now


class Metrics(Collector):
    def __init__(self, database: Database) -> None:
        self._database = database
        self.registry = CollectorRegistry()
        self.registry.register(self)
        self.requests = Histogram(
            "pairloom_request_seconds", "Time to answer.", ["route", "status"], registry=self.registry
        )

    def collect(self) -> Iterator[GaugeMetricFamily]:
        with self._database.reading() as session:
            counts = dict(session.execute(select(Job.state, func.count()).group_by(Job.state)).all())
            oldest = session.scalar(select(func.min(Job.created)).where(Job.state == "queued"))
            undelivered = session.scalar(select(func.count()).where(WebhookDelivery.error.is_not(None)))
            is_last_step = Job.id.not_in(select(Job.after).where(Job.after.is_not(None), Job.schedule.is_not(None)))
            successes = session.execute(
                select(Schedule.name, func.max(Job.finished))
                .join(Job, Job.schedule == Schedule.id)
                .where(Job.state == "succeeded", is_last_step)
                .group_by(Schedule.name)
            ).all()
        jobs = GaugeMetricFamily("pairloom_jobs", "Jobs in each state.", labels=["state"])
        for state in get_args(State):
            jobs.add_metric([state], counts.get(state, 0))
        yield jobs
        waited = (now() - oldest).total_seconds() if oldest else 0
        yield GaugeMetricFamily("pairloom_oldest_queued_job_seconds", "Age of the oldest queued job.", waited)
        yield GaugeMetricFamily("pairloom_undelivered_webhooks", "Webhooks whose last try failed.", undelivered)
        name = "pairloom_schedule_last_success_timestamp_seconds"
        schedules = GaugeMetricFamily(name, "When a schedule's last step last succeeded.", labels=["schedule"])
        for schedule, finished in successes:
            schedules.add_metric([schedule], finished.timestamp() if finished else 0)
        yield schedules
