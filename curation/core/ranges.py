"""Reads many small ranges of a few files in few calls, without a Python object for each."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

_FILE_BITS = 44
SpanReader = Callable[[list[str], list[int], list[int]], list[bytes]]


def gather_ranges(
    read_spans: SpanReader, names: pa.DictionaryArray, offsets: np.ndarray, lengths: np.ndarray, max_gap: int
) -> pa.LargeBinaryArray:
    """Ranges within `max_gap` bytes of each other are one span. `read_spans` takes their names, starts and ends."""
    order = np.lexsort((offsets, files := names.indices.to_numpy().astype(np.int64)))
    # All files on one line, each far from the next.
    starts = (files << _FILE_BITS | offsets)[order]
    reach = np.maximum.accumulate(starts + lengths[order])
    opens_span = np.r_[True, starts[1:] > reach[:-1] + max_gap]
    span_starts, span_ends = starts[opens_span], reach[np.roll(opens_span, -1)]
    firsts, lasts = ((at % 2**_FILE_BITS).tolist() for at in (span_starts, span_ends))
    spans = read_spans(names.dictionary.take(span_starts >> _FILE_BITS).to_pylist(), firsts, lasts)

    sizes, places = span_ends - span_starts, np.empty_like(order)
    places[order] = starts + (sizes.cumsum() - sizes - span_starts)[opens_span.cumsum() - 1]
    content = pa.array(np.frombuffer(b"".join(spans), np.uint8))
    pieces = pa.LargeListViewArray.from_arrays(places, lengths.astype(np.int64), content).flatten()
    bounds = pa.py_buffer(np.r_[0, lengths.cumsum()].astype(np.int64) + pieces.offset)
    return pa.Array.from_buffers(pa.large_binary(), len(lengths), [None, bounds, pieces.buffers()[1]])
