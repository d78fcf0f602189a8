"""Each week: add that week's crawl, check the dataset, train on it and tidy up. For Airflow 3.

Every command goes on from where it stopped, so a retry reuses its saved work.
"""

from datetime import UTC, datetime, timedelta

from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG, chain

COMMANDS = {
    "curate": "pairloom curate /data/crawls/{{ dag_run.run_after | ds }} --out /data/datasets/web --embed",
    "verify": "pairloom verify /data/datasets/web",
    "train": "pairloom train /data/datasets/web --out /data/runs/{{ dag_run.run_after | ds }} --recipe acid-finetune",
    "gc": "pairloom gc /data/datasets/web --keep 4",
}

with DAG(
    "pairloom_weekly",
    schedule="0 3 * * MON",
    start_date=datetime(2025, 1, 1, tzinfo=UTC),
    catchup=False,
    max_active_runs=1,
    default_args={"retries": 2, "retry_delay": timedelta(minutes=10)},
):
    chain(*(BashOperator(task_id=name, bash_command=command) for name, command in COMMANDS.items()))
