"""Tars of images with sidecars: WebDataset shards, img2dataset's output, or a packed folder."""

import posixpath
import tarfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import IO, Any, NamedTuple

from pairloom.curation.core.errors import RowFailure
from pairloom.curation.sources.files import (
    IMAGE_SIGNATURE,
    IMAGE_SUFFIXES,
    SIGNATURE_BYTES,
    Volume,
    check_size,
    is_clutter,
    is_note,
    suffix_of,
)
from pairloom.curation.sources.kinds import kind_by_name
from pairloom.curation.sources.labels import add_label, folder_labels
from pairloom.curation.sources.records import Record
from pairloom.curation.sources.sidecars import MAX_SIDECAR_BYTES, SIDECAR_SUFFIXES, describe_from, sidecars_among
from pairloom.curation.sources.splitting import TYPICAL_IMAGE_BYTES, Piece, SourceFile, archive_shares
from pairloom.curation.sources.tar_headers import headers_of

# So many shards keep the workers busy as they are, and each is then scanned once.
_MANY_SHARDS = 32
_MAX_WHOLE_BYTES = 2 << 30


class Member(NamedTuple):
    name: str
    offset: int | None
    """None for links, devices and sparse files."""
    size: int


class TarSample(NamedTuple):
    image: Member | None
    sidecars: list[Member]


def plan(file: SourceFile) -> Iterator[Piece]:
    with file.volume.open(file.path) as stream:
        next(headers_of(stream, file.url), None)
    size = file.volume.size(file.path)
    shares = 1 if file.siblings >= _MANY_SHARDS and size <= _MAX_WHOLE_BYTES else archive_shares(size)
    return (Piece(size // shares // TYPICAL_IMAGE_BYTES + 1, [share, shares]) for share in range(shares))


def stamp(file: SourceFile, address: list[int]) -> Any:
    return file.volume.stamp(file.path)


def read(file: SourceFile, address: list[int]) -> Iterator[Record]:
    share, shares = address
    samples = _samples(file.url, repr(file.volume.stamp(file.path)))
    names = [image.name for image, _ in samples if image]
    # The folder that the whole tar was made from is not a class.
    root = "".join(posixpath.commonprefix(names).rpartition("/")[:2])
    labels = folder_labels(name.removeprefix(root) for name in names)
    samples = samples[len(samples) * share // shares : len(samples) * (share + 1) // shares]
    with file.volume.open(file.path) as stream:
        for (image, _), record in zip(samples, _described(samples, stream, file), strict=True):
            content = None
            try:
                if image is None:
                    if suffix_of(record.origin) not in SIDECAR_SUFFIXES:
                        raise RowFailure("packed_source", "a table, page or archive is read only outside a tar")
                    raise RowFailure("no_image", "the tar has no image of this name, or several")
                add_label(record, labels.get(posixpath.dirname(image.name.removeprefix(root))), file.settings)
                content = None if record.failure else _content(stream, image, file.settings.max_image_bytes)
            except RowFailure as failure:
                record.failure = failure
            yield replace(record, image=content)


def _described(samples: list[TarSample], stream: IO[bytes], file: SourceFile) -> Iterator[Record]:
    """All sidecars are read first and in file order, because a gzip stream can only seek back by starting again."""
    contents: dict[Member, bytes | RowFailure] = {}
    wanted = {member for sample in samples for member in sample.sidecars if suffix_of(member.name) in SIDECAR_SUFFIXES}
    for member in sorted(wanted, key=lambda member: member.offset or 0):
        try:
            contents[member] = _content(stream, member, MAX_SIDECAR_BYTES)
        except RowFailure as failure:
            contents[member] = failure

    def texts(members: list[Member]) -> Iterator[tuple[str, bytes]]:
        for member in filter(contents.__contains__, members):
            if isinstance(content := contents[member], RowFailure):
                raise content
            yield member.name, content

    for image, members in samples:
        name = (image or members[0]).name
        record = Record(source=f"{file.url}#{name}", origin=name)
        try:
            describe_from(record, texts(members), file.settings)
        except RowFailure as failure:
            record.failure = failure
        yield record


def _content(stream: IO[bytes], member: Member, max_bytes: int) -> bytes:
    if member.offset is None:
        raise RowFailure("not_a_file", f"{member.name} is a link, a device or a sparse file")
    check_size(member.size, max_bytes)
    stream.seek(member.offset)
    return stream.read(member.size)


@lru_cache(maxsize=1)
def _samples(url: str, stamp: str) -> list[TarSample]:
    """Members are matched by name, wherever they lie: `tar` packs a folder in no particular order."""
    volume = Volume(url)
    images, others = [], []
    by_name: dict[str, Member] = {}
    with volume.open(volume.path) as stream:
        for header in headers_of(stream, url):
            name, suffix = posixpath.normpath(header.name), suffix_of(header.name)
            if header.isdir() or is_clutter(name):
                continue
            member = Member(name, header.offset_data if header.isreg() and not header.issparse() else None, header.size)
            if header.islnk():
                member = by_name.get(posixpath.normpath(header.linkname), member)._replace(name=name)
            by_name[name] = member
            if suffix in SIDECAR_SUFFIXES:
                others.append(member)
            elif suffix in IMAGE_SUFFIXES or (header.isreg() and IMAGE_SIGNATURE.match(_start_of(header, stream))):
                images.append(member)
            elif kind_by_name(name):
                others.append(member)
    return _paired(images, others)


def _start_of(header: tarfile.TarInfo, stream: IO[bytes]) -> bytes:
    stream.seek(header.offset_data)
    return stream.read(min(SIGNATURE_BYTES, header.size))


def _paired(images: list[Member], others: list[Member]) -> list[TarSample]:
    """What belongs to no image is a sample too, so that the ledger says that it was not used."""
    namesakes: dict[str, list[Member]] = defaultdict(list)
    ranks = {}
    for member in (*images, *others):
        ranks[member] = len(namesakes[member.name])
        namesakes[member.name].append(member)

    def sidecars_of(image: Member, name: str) -> list[Member]:
        # Tars that were joined may each have a `0.jpg`. Unless each has a `0.txt` too, no text can be told its image.
        if len(namesakes[image.name]) == 1:
            return namesakes[name][-1:]
        return [namesakes[name][ranks[image]]] if len(namesakes[name]) == len(namesakes[image.name]) else []

    samples = []
    for image in images:
        folder, base = posixpath.split(image.name)
        # To WebDataset, all after the first dot is the extension: `7.front.jpg` belongs with `7.txt`.
        key = posixpath.join(folder, base.partition(".")[0])
        names = sidecars_among(namesakes, image.name) or sidecars_among(namesakes, key)
        samples.append(TarSample(image, [member for name in names for member in sidecars_of(image, name)]))
    used = {member for sample in samples for member in sample.sidecars}
    return samples + [TarSample(None, [member]) for member in others if member not in used and not is_note(member.name)]
