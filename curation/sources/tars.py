"""Tars of images with sidecars: WebDataset shards, img2dataset's output, or a packed folder."""

import posixpath
import tarfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from typing import IO, Any, NamedTuple

from pairloom.curation.core.errors import RowFailure
from pairloom.curation.sources.clutter import is_clutter, is_leftover, is_note, sort_of
from pairloom.curation.sources.columns import missing_columns
from pairloom.curation.sources.files import (
    IMAGE_SIGNATURE,
    IMAGE_SUFFIXES,
    SIGNATURE_BYTES,
    Volume,
    check_size,
    suffix_of,
)
from pairloom.curation.sources.kinds import kind_by_name
from pairloom.curation.sources.labels import add_label, folder_labels, label_hint
from pairloom.curation.sources.pairing import SIDECAR_SUFFIXES, Pairing, paired
from pairloom.curation.sources.records import Record
from pairloom.curation.sources.settings import SourceSettings
from pairloom.curation.sources.sidecars import MAX_SIDECAR_BYTES, SAMPLED_SIDECARS, describe_from, surveyed
from pairloom.curation.sources.splitting import (
    QUICK_ROWS,
    TYPICAL_IMAGE_BYTES,
    Piece,
    SourceFile,
    Survey,
    archive_shares,
)
from pairloom.curation.sources.tar_headers import headers_of

# So many shards keep the workers busy as they are, and each is then scanned once.
_MANY_SHARDS = 32
_MAX_WHOLE_BYTES = 2 << 30
_MAX_SAMPLED_BYTES = 1 << 16


class Member(NamedTuple):
    name: str
    offset: int | None
    """None for links, devices and sparse files."""
    size: int


class TarSample(NamedTuple):
    image: Member | None
    sidecars: list[Member]


class _Contents(NamedTuple):
    samples: list[TarSample]
    unused: Counter[str]
    """The members that belong to no sample, by their sort."""
    hint: str | None
    survey: Survey


def plan(file: SourceFile) -> Iterator[Piece]:
    with file.volume.open(file.path) as stream:
        next(headers_of(stream, file.url), None)
    if file.survey.is_quick or missing_columns(file.settings, file.survey.all_names):
        start = _contents(file.url, repr(file.volume.stamp(file.path)), file.settings, True).survey
        file.survey.names |= start.names
        file.survey.add_sidecar_keys(start.sidecar_keys)
        file.survey.is_whole &= start.is_whole or not file.survey.is_quick
    size = 0 if file.survey.is_quick else file.volume.size(file.path)
    shares = 1 if file.siblings >= _MANY_SHARDS and size <= _MAX_WHOLE_BYTES else archive_shares(size)
    return (Piece(size // shares // TYPICAL_IMAGE_BYTES + 1, [share, shares]) for share in range(shares))


def stamp(file: SourceFile, address: list[int]) -> Any:
    return file.volume.stamp(file.path)


def read(file: SourceFile, address: list[int]) -> Iterator[Record]:
    share, shares = address
    samples, unused, hint, _ = _contents(
        file.url, repr(file.volume.stamp(file.path)), file.settings, file.survey.is_quick
    )
    file.notes.update({"unused_files": unused} if share == 0 else {})
    names = [image.name for image, _ in samples if image]
    # The folder that the whole tar was made from is not a class.
    root = "".join(posixpath.commonprefix(names).rpartition("/")[:2])
    labels = folder_labels(name.removeprefix(root) for name in names)
    label_language = label_hint(labels.values())
    samples = samples[len(samples) * share // shares : len(samples) * (share + 1) // shares]
    with file.volume.open(file.path) as stream:
        for (image, _), record in zip(samples, _described(samples, stream, file, hint), strict=True):
            content = None
            try:
                if image is None:
                    if suffix_of(record.origin) not in SIDECAR_SUFFIXES:
                        raise RowFailure("packed_source", "a table, page or archive is read only outside a tar")
                    raise RowFailure("no_image", "the tar has no image of this name, or several")
                add_label(record, labels.get(posixpath.dirname(image.name.removeprefix(root))), file, label_language)
                content = None if record.failure else _content(stream, image, file.settings.max_image_bytes)
            except RowFailure as failure:
                record.failure = failure
            yield replace(record, image=content)


def _described(samples: list[TarSample], stream: IO[bytes], file: SourceFile, hint: str | None) -> Iterator[Record]:
    """All sidecars are read first and in file order, because a gzip stream can only seek back by starting again."""
    contents: dict[Member, bytes | RowFailure] = {}
    wanted = {
        member
        for image, members in samples
        for member in members
        if image or suffix_of(member.name) in SIDECAR_SUFFIXES
    }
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
            describe_from(record, name, texts(members), file, hint)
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
def _contents(url: str, stamp: str, settings: SourceSettings, is_quick: bool) -> _Contents:
    """Members are matched by name, wherever they lie: `tar` packs a folder in no particular order."""
    volume, survey = Volume(url), Survey()
    images, others = [], []
    unused: Counter[str] = Counter()
    by_name: dict[str, Member] = {}
    first_sidecars: dict[Member, bytes] = {}
    with volume.open(volume.path) as stream:
        headers = headers_of(stream, url)
        for header in islice(headers, QUICK_ROWS) if is_quick else headers:
            name, suffix = posixpath.normpath(header.name), suffix_of(header.name)
            if header.isdir() or is_clutter(name) or is_leftover(name):
                unused[sort_of(name)] += not header.isdir()
                continue
            member = Member(name, header.offset_data if header.isreg() and not header.issparse() else None, header.size)
            if header.islnk():
                member = by_name.get(posixpath.normpath(header.linkname), member)._replace(name=name)
            by_name[name] = member
            if suffix in SIDECAR_SUFFIXES:
                others.append(member)
                if len(first_sidecars) < 2 * SAMPLED_SIDECARS and member.offset == header.offset_data:
                    first_sidecars[member] = _start_of(header, stream, _MAX_SAMPLED_BYTES)
            elif suffix in IMAGE_SUFFIXES or (
                header.isreg() and IMAGE_SIGNATURE.match(_start_of(header, stream, SIGNATURE_BYTES))
            ):
                images.append(member)
            else:
                others.append(member)
        survey.is_whole = next(headers, None) is None
    names = (list(dict.fromkeys(member.name for member in members)) for members in (images, others))
    pairing = paired(next(names), next(names), settings, is_tar=True)
    samples = _samples(images, others, pairing)
    used = {member for image, members in samples for member in (image, *members)}
    unused.update(sort_of(member.name) for member in (*images, *others) if member not in used)
    survey.names = dict.fromkeys(pairing.endings)
    sampled = (
        ((image or known[0]).name, [(member.name, first_sidecars[member]) for member in known])
        for image, members in samples
        if (known := [member for member in members if member in first_sidecars])
    )
    return _Contents(
        samples, unused, surveyed(sampled, SourceFile(volume, volume.path, settings, survey=survey)), survey
    )


def _start_of(header: tarfile.TarInfo, stream: IO[bytes], length: int) -> bytes:
    stream.seek(header.offset_data)
    return stream.read(min(length, header.size))


def _samples(images: list[Member], others: list[Member], pairing: Pairing) -> list[TarSample]:
    """A text or a table that belongs to no image is a sample too, so that the ledger says that it was not used."""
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

    samples = [
        TarSample(image, [member for name in pairing.sidecars[image.name] for member in sidecars_of(image, name)])
        for image in images
        if image.name in pairing.sidecars
    ]
    used = {member for sample in samples for member in sample.sidecars}
    left = (member for member in others if member not in used and not is_note(member.name))
    return samples + [
        TarSample(None, [at]) for at in left if suffix_of(at.name) in SIDECAR_SUFFIXES or kind_by_name(at.name)
    ]
