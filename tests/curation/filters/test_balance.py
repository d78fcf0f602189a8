import pytest

from pairloom.curation.filters.balance import Concepts, keep_chances


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("New York's dog-walkers", {"new york", "dog"}),
        ("dogs in Newyork", set()),
        ("一只小狗和dog", {"狗", "dog"}),
        ("DIE STRASSE", {"strasse"}),
        ("कल", set()),
        ("कुल।", {"कुल"}),
    ],
)
def test_concepts_are_whole_words_where_a_script_has_words(text, named):
    assert Concepts(["dog", "New  York", "狗", "Straße", "कुल", "!"]).named_in(text) == named


def test_other_languages_keep_englishs_share_of_the_tail():
    chances = keep_chances({"en": {"a": 900, "b": 60, "c": 40}, "de": {"a": 90, "b": 6, "c": 4}}, cap=100)
    assert chances == {"en": {"a": 100 / 900}, "de": {"a": 6 / 90}}
