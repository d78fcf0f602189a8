"""A process that turns JPEGs into pixels until its parent is gone. It loads no model library, so it starts at once.

Each slot is a socket for requests, and a file in memory that holds the JPEGs and, after them, their pixels.
"""

import os
import sys
from contextlib import suppress
from multiprocessing.connection import Connection, wait


def serve(files: dict[Connection, int]) -> None:
    while True:
        for connection in files.keys() & wait(list(files)):
            (preprocessor, lengths), file = connection.recv(), files[connection]
            read, written = 0, sum(lengths)
            for length in lengths:
                written += os.pwrite(file, preprocessor.pixels([os.pread(file, length, read)]).data, written)
                read += length
            connection.send(written)


if __name__ == "__main__":
    numbers = list(map(int, sys.argv[1:]))
    with suppress(EOFError, ConnectionError):
        serve(dict(zip(map(Connection, numbers[::2]), numbers[1::2], strict=True)))
