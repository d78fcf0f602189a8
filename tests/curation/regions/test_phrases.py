import pytest
from hypothesis import given
from hypothesis import strategies as st

from pairloom.curation.regions.phrases import MAX_QUERIES, text_queries


def phrases(text, lang="en"):
    return [query.phrase for query in text_queries([{"text": text, "lang": lang}])]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("A red bus parked on the street.", ["a red bus", "bus", "the street"]),
        ("A man rides a horse", ["a man", "a horse"]),
        ("Stock photo of two bears next to a teddy bear", ["bears", "a teddy bear"]),
        ("a boy and a girl sit in front of a sink", ["a boy", "a girl", "a sink"]),
        ("This is a black and white cat on the woman's lap", ["a black and white cat", "cat", "the woman", "lap"]),
        ("people ride bikes past a parked car", ["people", "bikes", "a parked car", "car"]),
        ("an orange 🍊", ["an orange"]),
        ("of the and", []),
    ],
)
def test_phrases_are_what_a_person_would_call_the_things(text, expected):
    assert phrases(text) == expected


def test_only_english_is_read():
    assert phrases("ein roter Bus", "de") == phrases("красный", "und") == []
    assert phrases("Bus", "und") == ["bus"]


def test_a_long_text_gives_a_bounded_number_of_queries():
    assert len(phrases(", ".join(f"a dog{number}x" for number in range(1000)))) == MAX_QUERIES


@given(st.text() | st.lists(st.sampled_from(["a", "the", "red", "and", "dogs", "sink", "'s", ",", "İ"])).map(" ".join))
def test_every_phrase_is_a_piece_of_its_text(text):
    assert all(phrase and phrase in text.lower() for phrase in phrases(text))
