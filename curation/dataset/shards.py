"""WebDataset tars."""

import json
import tarfile
from itertools import starmap

import pyarrow as pa
from pydantic_core import to_json

from pairloom.curation.dataset.packs import read_jpegs
from pairloom.curation.dataset.schemas import SAMPLES, TEXT
from pairloom.curation.storage import Blob, Store, Upload

_BLOCK = tarfile.BLOCKSIZE
_IMAGES_IN_MEMORY = 512
# Without scores, so that embedding a dataset later changes no tar.
_IN_JSON = pa.schema(
    [
        ("key", pa.string()),
        ("texts", pa.list_(pa.struct([field for field in TEXT if field.name != "score"]))),
        *(SAMPLES.field(name) for name in ("source", "origin", "width", "height", "id", "extra")),
    ]
)
# Members differ only in name and size; building each header with tarfile would cost more than the rest of publishing.
_TEMPLATE = tarfile.TarInfo("").tobuf(tarfile.USTAR_FORMAT)
_MODE_AND_OWNER, _MTIME, _TAIL = _TEMPLATE[100:124], _TEMPLATE[136:148], _TEMPLATE[156:]
_FIXED_SUM = sum(_MODE_AND_OWNER + _MTIME + b" " * 8 + _TAIL)


def write_shard(store: Store, survivors: pa.Table) -> tuple[Blob, list[int]]:
    """Copies the samples' images from their packs. Returns the tar, and where each JPEG starts in it."""
    offsets = []
    with Upload(store) as upload:
        for start in range(0, len(survivors), _IMAGES_IN_MEMORY):
            samples = survivors.slice(start, _IMAGES_IN_MEMORY)
            described = samples.select(_IN_JSON.names).cast(_IN_JSON).to_pylist()
            for sample, jpeg in zip(described, read_jpegs(store, samples), strict=True):
                key, texts = sample["key"], sample["texts"]
                caption = texts[0]["text"] if texts and texts[0]["kind"] != "ocr" else ""
                sample["extra"] = json.loads(sample["extra"]) if sample["extra"] else {}
                offsets.append(upload.size + _BLOCK)
                files = (f"{key}.jpg", jpeg), (f"{key}.txt", caption.encode()), (f"{key}.json", to_json(sample))
                upload.write(b"".join(starmap(member, files)))
        upload.write(bytes(2 * _BLOCK))
        return upload.commit_by_content("shards", ".tar"), offsets


def member(name: str, content: bytes) -> bytes:
    label, size = name.encode(), b"%011o\0" % len(content)
    checksum = b"%06o\0 " % (_FIXED_SUM + sum(label) + sum(size))
    header = (label.ljust(100, b"\0"), _MODE_AND_OWNER, size, _MTIME, checksum, _TAIL)
    return b"".join((*header, content, bytes(-len(content) % _BLOCK)))
