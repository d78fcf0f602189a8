import grpc
import pytest
from apache_beam.options.pipeline_options import StandardOptions
from apache_beam.runners.runner import PipelineResult, PipelineRunner

import pairloom
from pairloom.curation.core.store import Store
from pairloom.pipelines.engine.engine import Engine, Runner
from tests.drawing import rows, write_table


class Cancelling(PipelineRunner):
    """Ends without an error, as a cluster's runner does when somebody cancels its job."""

    def run_pipeline(self, pipeline, options):
        result = PipelineResult("CANCELLED")
        result.wait_until_finish = lambda: f"CANCELLED for {options.view_as(StandardOptions).resource_hints}"
        return result


def test_another_runner_gets_its_options_and_its_unfinished_job_is_a_failure(tmp_path):
    options = {"runner": f"{__name__}.Cancelling", "beam_options": ["--resource_hints=min_ram=1GB"]}
    with pytest.raises(pairloom.PairloomError, match=r"ended as CANCELLED for .*min_ram=1GB"):
        pairloom.curate(write_table(tmp_path / "a.parquet", rows([1])), tmp_path / "out", **options)
    assert not (tmp_path / "out/versions").exists()


def test_a_local_job_has_no_grpc_channel_that_a_quiet_stage_could_time_out(tmp_path, monkeypatch):
    for opening in ("server", "insecure_channel", "secure_channel"):
        monkeypatch.delattr(grpc, opening)
    with Engine(Store(tmp_path), Runner(workers=1), "json") as engine:
        assert engine.run("Measuring", ["a", "bb"], len, total=2) == [1, 2]


@pytest.mark.parametrize("options", [{"scheduler": "tcp://a:1"}, {"runner": "nonesuch"}, {"beam_options": ["--a=b"]}])
def test_a_runner_that_cannot_be_used_is_a_mistake_in_the_command(tmp_path, options):
    with pytest.raises(pairloom.UsageError):
        pairloom.curate(write_table(tmp_path / "a.parquet", rows([1])), tmp_path / "out", **options)
