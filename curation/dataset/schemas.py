"""The columns of every table, from staged input to published version."""

import pyarrow as pa

from pairloom.curation.text.captions import Caption

_STRING = pa.string()

# What is known of one input image. Either `failure` is set, or `key` and the address are.
IMAGE_FACTS = pa.schema(
    [
        ("key", _STRING),
        ("sha256", _STRING),
        ("width", pa.int32()),
        ("height", pa.int32()),
        ("blank", pa.bool_()),
        ("ocr", _STRING),
        ("failure", _STRING),
        ("detail", _STRING),
        ("pack", _STRING),
        ("offset", pa.int64()),
        ("length", pa.int64()),
    ]
)

# Set only in rows that were restored from a ledger. A merged copy goes under its survivor's key, and `copy` is its own.
_RESTORED = [("copy", _STRING), ("earlier", _STRING)]

# Staged: one row for each input image. A row with a `url` has no image facts until it is fetched.
RECORDS = pa.schema(
    [
        ("source", _STRING),
        ("origin", _STRING),
        ("url", _STRING),
        ("final_url", _STRING),
        ("id", _STRING),
        ("extra", _STRING),
        ("page_lang", _STRING),
        ("captions", pa.list_(pa.struct(dict.fromkeys(Caption._fields, _STRING)))),
        *IMAGE_FACTS,
        *_RESTORED,
    ]
)

LEDGER = pa.schema(
    [
        ("source", _STRING),
        ("origin", _STRING),
        ("text", _STRING),
        ("lang", _STRING),
        ("width", pa.int32()),
        ("height", pa.int32()),
        ("score", pa.float32()),
        ("verdict", _STRING),
        ("reason", _STRING),
        ("sample", _STRING),
        ("detail", _STRING),
        ("text_issue", _STRING),
        ("kind", _STRING),
        ("id", _STRING),
        ("extra", _STRING),
        ("final_url", _STRING),
        ("key", _STRING),
        ("sha256", _STRING),
        ("position", pa.int64()),
    ]
)


# Staged: the ledger before its verdicts are final, with what later stages need. `--regions` adds `regions`.
PAIRS = pa.schema(
    [
        *LEDGER,
        ("ocr", _STRING),
        ("ocr_lang", _STRING),
        ("pack", _STRING),
        ("offset", pa.int64()),
        ("length", pa.int64()),
        ("home", _STRING),
        ("text_index", pa.int32()),
        *_RESTORED,
    ]
)

# Staged: one row for each distinct image. Its `home` is the pack in which the dataset first met it.
IMAGES = pa.schema(
    [
        ("key", _STRING),
        ("home", _STRING),
        ("published", pa.bool_()),
        ("width", pa.int32()),
        ("height", pa.int32()),
        ("pack", _STRING),
        ("offset", pa.int64()),
        ("length", pa.int64()),
    ]
)

# Staged: what comparing images decided about the image `key`. The verdict is merged, dropped or doubtful.
MATCHES = pa.schema(
    [
        ("key", _STRING),
        ("home", _STRING),
        ("verdict", _STRING),
        ("reason", _STRING),
        ("other", _STRING),
        ("other_home", _STRING),
        ("detail", _STRING),
    ]
)

TEXT = pa.struct([("text", _STRING), ("lang", _STRING), ("kind", _STRING), ("score", pa.float32())])
SAMPLES = pa.schema(
    [
        ("sample", _STRING),
        ("shard", _STRING),
        ("offset", pa.int64()),
        ("length", pa.int64()),
        ("texts", pa.list_(TEXT)),
        ("source", _STRING),
        ("origin", _STRING),
        ("width", pa.int32()),
        ("height", pa.int32()),
        ("id", _STRING),
        ("extra", _STRING),
        ("home", _STRING),
    ]
)

REGION = pa.struct([("phrase", _STRING), ("box", pa.list_(pa.float32(), 4)), ("score", pa.float32())])
REGIONS = pa.schema([("sample", _STRING), *REGION])


def conformed(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """The schema's columns in its order; those that the table lacks are null."""
    columns = [
        table[field.name] if field.name in table.column_names else pa.nulls(len(table), field.type) for field in schema
    ]
    return pa.Table.from_arrays(columns, schema=schema)
