import contextlib
from pathlib import Path

import pytest

import pairloom
from tests import drawing


@pytest.fixture(scope="session")
def reference(tmp_path_factory):
    from tests.references import save_reference

    return save_reference(tmp_path_factory.mktemp("reference"))


@pytest.fixture(scope="module")
def small_default_models(tmp_path_factory, reference):
    """The default reference and detector are very small ones, in this process and in those that it starts."""
    from huggingface_hub import constants

    from tests.references import write_model_cache

    cache = write_model_cache(tmp_path_factory.mktemp("models"), reference)
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {"HF_HUB_CACHE": cache, "HF_HUB_OFFLINE": "1"}.items():
            patch.setenv(name, value)
            patch.setattr(constants, name, value)
        yield


@pytest.fixture(scope="session")
def embedded(tmp_path_factory, reference):
    """200 samples with an English and a German text each, in several shards. Not to be changed."""
    folder = tmp_path_factory.mktemp("embedded")
    source = drawing.write_table(folder / "pairs.parquet", drawing.rows(range(200)))
    settings = {"embed.model": reference, "publish.shard_samples": 50, "dedup.near": False}
    return pairloom.curate(source, folder / "dataset", embed=True, settings=settings)


@pytest.fixture(scope="session")
def real_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real data is not beside this checkout")
    return folder


@pytest.fixture(scope="module")
def without_ray():
    """`train` runs its loop and its scorers in this process, which saves the seconds that Ray takes to start."""
    from pairloom.api import train
    from pairloom.trainer.loop import local

    def follow(run, launch):
        local.train_locally(pairloom.open_dataset(launch.dataset, run.record.dataset_version), run.url, launch.settings)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(train, "launch_and_follow", follow)
        # `train` holds the run already.
        patch.setattr(local, "claimed", contextlib.nullcontext)
        yield
