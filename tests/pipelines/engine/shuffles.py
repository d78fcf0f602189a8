"""Steps that shuffle made-up rows."""

from random import Random

import pyarrow as pa

from pairloom.pipelines.engine.steps import Block, by_hash, by_value


def numbers(task, count):
    random = Random(task)
    values = [str(random.getrandbits(40)) for _ in range(count)]
    return pa.table({"value": pa.array(values, pa.string()), "home": pa.array([f"{task:03}"] * count, pa.string())})


def spread(buckets, count, task):
    return by_hash(numbers(task, count), "value", buckets, "rows")


def spread_oddly(task):
    if task % 7:
        yield from spread(10, Random(task).choice([0, 3, 40, 300]), task)
        yield from by_hash(numbers(-task, 5), "value", 10, "others")
        yield Block(f"={task % 2}", "rows", numbers(task, 2).append_column("more", [[1, 2]]))
        yield Block("no rows", "rows", numbers(task, 0))


def go_home(key, tables):
    for tag, table in tables.items():
        yield from by_value(table.select(["value", "home"]), "home", tag)
    yield Block("seen", "keys", pa.table({"value": [f"{key}: {[tables[tag].schema.names for tag in sorted(tables)]}"]}))


def listed(key, tables):
    return [key, {tag: sorted(table["value"].to_pylist()) for tag, table in tables.items()}]


def count_values(_, tables):
    return len(tables["rows"])


def one_task_for_each_ten(memo, counts):
    memo.write(counts)
    return range(sum(counts) // 10)


def with_total(memo, task):
    return task, sum(memo.read())
