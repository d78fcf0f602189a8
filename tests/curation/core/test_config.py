import pytest

from pairloom.curation.core.config import parse_assignments, read_config, resolve
from pairloom.curation.core.errors import UsageError
from pairloom.curation.settings import CurateSettings
from pairloom.trainer.config.settings import TrainSettings


def test_later_layers_win_whether_nested_or_dotted():
    settings = resolve(CurateSettings, {"image": {"short_side": 100, "quality": 80}}, {"image.short_side": "64"})
    assert (settings.image.short_side, settings.image.quality) == (64, 80)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("image.shortside", "image.short_side"), ("short_side", "image.short_side"), ("dedupe.near", "dedup.near")],
)
def test_unknown_key_gets_the_nearest_right_one(typed, meant):
    with pytest.raises(UsageError, match=f"did you mean '{meant}'"):
        resolve(CurateSettings, {typed: 1})


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("steps=0", "steps=0: input should be greater than 0"),
        ("selection.policy=best", "selection.policy=best: input should be 'learnability'"),
        ("optimizer.learning_rate=nan", "finite"),
        ("workers=3", "batch_size=128 is not a multiple of workers=3"),
        ("steps", "KEY=VALUE"),
    ],
)
def test_bad_value_names_its_key(assignment, message):
    with pytest.raises(UsageError, match=message):
        resolve(TrainSettings, parse_assignments([assignment]))


@pytest.mark.parametrize("typed", ["no,en", "no, en", "[no, en]", '["no", "en"]'])
def test_norwegian_is_not_false(typed):
    assert resolve(CurateSettings, parse_assignments([f"filter.languages={typed}"])).filter.languages == ("no", "en")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_file_as_windows_saves_it(tmp_path, encoding):
    path = tmp_path / "settings.yaml"
    path.write_bytes(
        "# größer\r\noptimizer:\r\n  learning_rate: 1e-5\r\nmicro_batch:\r\nselection:\r\n".encode(encoding)
    )
    settings = resolve(TrainSettings, {"micro_batch": 8}, read_config(path))
    assert (settings.optimizer.learning_rate, settings.micro_batch) == (1e-5, None)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a: [", "not valid YAML"),
        ("- 1", "key: value"),
        ("a: &x [1]\nb: *x", "aliases"),
        ("a: " + "[" * 5000, "nest"),
        ("#" * 2_000_000, "larger than"),
        ("filter:\n  min_side: 64\nfilter:\n  blank: false", "'filter' is given twice"),
    ],
    ids=["broken", "list", "alias", "deep", "large", "repeated"],
)
def test_bad_file_is_refused(tmp_path, content, message):
    (path := tmp_path / "settings.yaml").write_text(content)
    with pytest.raises(UsageError, match=message):
        read_config(path)
