import re

import pytest

from tests import commands


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_demo_avoids_wrong_captions_and_learns(tmp_path):
    said = commands.run("demo", cwd=tmp_path).stdout
    in_dataset, in_batches = map(int, re.search(r"were (\d+)% of the dataset and (\d+)%", said).groups())
    assert in_batches < in_dataset
    assert int(re.search(r"en (\d+)%", said)[1]) > 30
