"""WebDataset tars."""

import json
import tarfile
from collections.abc import Iterable
from typing import Any

from pairloom.curation.storage import Blob, Store, Upload

_BLOCK = tarfile.BLOCKSIZE
_IN_JSON = ("source", "origin", "width", "height", "id")
# Members differ only in name and size; building each header with tarfile would cost more than the rest of publishing.
_TEMPLATE = tarfile.TarInfo("").tobuf(tarfile.USTAR_FORMAT)
_MODE_AND_OWNER, _MTIME, _TAIL = _TEMPLATE[100:124], _TEMPLATE[136:148], _TEMPLATE[156:]
_FIXED_SUM = sum(_MODE_AND_OWNER + _MTIME + b" " * 8 + _TAIL)


def write_shard(store: Store, samples: Iterable[tuple[dict[str, Any], bytes]]) -> tuple[Blob, list[int]]:
    """Writes (row of the samples table, JPEG) pairs. Returns the tar and where each JPEG starts in it."""
    offsets = []
    with Upload(store) as upload:
        for sample, jpeg in samples:
            key = sample["sample"]
            texts = [{name: text[name] for name in ("text", "lang", "kind")} for text in sample["texts"]]
            caption = next((text["text"] for text in texts if text["kind"] != "ocr"), "")
            about = {"key": key, "texts": texts, "extra": json.loads(sample["extra"] or "{}")}
            about |= {name: sample[name] for name in _IN_JSON}
            offsets.append(upload.size + _BLOCK)
            upload.write(
                member(f"{key}.jpg", jpeg)
                + member(f"{key}.txt", caption.encode())
                + member(f"{key}.json", json.dumps(about, ensure_ascii=False).encode())
            )
        upload.write(bytes(2 * _BLOCK))
        return upload.commit_by_content("shards", ".tar"), offsets


def member(name: str, content: bytes) -> bytes:
    label, size = name.encode(), b"%011o\0" % len(content)
    checksum = b"%06o\0 " % (_FIXED_SUM + sum(label) + sum(size))
    header = (label.ljust(100, b"\0"), _MODE_AND_OWNER, size, _MTIME, checksum, _TAIL)
    return b"".join((*header, content, bytes(-len(content) % _BLOCK)))
