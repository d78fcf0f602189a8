import pyarrow as pa


def with_earlier_verdicts(pairs: pa.Table) -> pa.Table:
    return pairs
