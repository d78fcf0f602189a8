"""A tar's members, read to its true end."""

import tarfile
from collections.abc import Iterator
from typing import IO

from pairloom.curation.core.errors import PairloomError

MAX_HEADER_BYTES = 1 << 20
_EXTENDED = {
    tarfile.XHDTYPE,
    tarfile.XGLTYPE,
    tarfile.SOLARIS_XHDTYPE,
    tarfile.GNUTYPE_LONGNAME,
    tarfile.GNUTYPE_LONGLINK,
}
_ZEROS = bytes(tarfile.BLOCKSIZE)


class _Header(tarfile.TarInfo):
    def _proc_member(self, archive: tarfile.TarFile) -> tarfile.TarInfo:
        # `tarfile` reads an extended header whole, whatever size it claims.
        if self.type in _EXTENDED and not 0 <= self.size <= MAX_HEADER_BYTES:
            raise tarfile.ReadError(f"a header has {self.size:,} bytes; the limit is {MAX_HEADER_BYTES:,}")
        return super()._proc_member(archive)  # type: ignore[misc]


def headers_of(stream: IO[bytes], url: str) -> Iterator[tarfile.TarInfo]:
    """`tarfile` takes a cut between members, or a damaged header, for the end. Only a block of zeros is."""
    try:
        while True:
            archive = tarfile.TarFile(fileobj=stream, tarinfo=_Header, errors="backslashreplace", encoding="utf-8")
            while header := archive.next():
                # A negative size leads back to an earlier header, for ever.
                if header.size < 0 or archive.offset <= header.offset:
                    raise tarfile.ReadError(f"{header.name} has a negative size")
                archive.members.clear()  # type: ignore[attr-defined]
                yield header
            stream.seek(archive.offset)
            if stream.read(tarfile.BLOCKSIZE) != _ZEROS:
                raise tarfile.ReadError(f"no member and no end marker at byte {archive.offset:,}")
            # After the padding, another tar may follow.
            while (block := stream.read(tarfile.BLOCKSIZE)) and not block.strip(b"\0"):
                pass
            if not block:
                return
            stream.seek(-len(block), 1)
    except (tarfile.TarError, ValueError, OverflowError, IndexError, RecursionError) as error:
        raise PairloomError(f"{url} is cut short, damaged or not a tar: {error}") from None
