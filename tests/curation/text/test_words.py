import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from pairloom.curation.text.words import word_count, word_counts


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.none() | st.text("aB1 -_.", max_size=12) | st.text("a \t-é写のก", max_size=12), max_size=6))
def test_a_column_is_counted_like_each_of_its_texts(texts):
    expected = [None if text is None else word_count(text) for text in texts]
    assert word_counts(pa.array(texts, pa.string())).to_pylist() == expected
