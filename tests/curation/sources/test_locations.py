import gzip
import os
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import pytest
from fsspec.spec import AbstractBufferedFile, AbstractFileSystem

from pairloom.curation.core.errors import PairloomError
from pairloom.curation.sources.reading import locate
from tests.curation.fetching.web import Site, status
from tests.curation.sources.making import json_lines, pairs_of, picture, splits_of, write


def test_locations_are_absolute_and_not_repeated(tmp_path, monkeypatch):
    for name in ("b.csv", "a.csv", "._a.csv", "[x].txt"):
        write(tmp_path / name, "")
    monkeypatch.chdir(tmp_path)
    arguments = ["*.csv", "./a.csv", f"file://{tmp_path}/b.csv", "[x].txt", ".", f"../{tmp_path.name}/"]
    assert locate(arguments) == [str(tmp_path / name) for name in ("a.csv", "b.csv", "[x].txt", "")]


@pytest.mark.parametrize(
    ("name", "cause"), [("gone.csv", "does not exist"), ("*.csv", "matches no file"), ("nope://a", "cannot open")]
)
def test_a_missing_source_is_named(tmp_path, monkeypatch, name, cause):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(PairloomError, match=cause):
        locate([name])


def test_what_cannot_be_a_source_is_refused_with_advice(tmp_path):
    os.mkfifo(tmp_path / "pipe.csv")
    with pytest.raises(PairloomError, match="not a regular file"):
        splits_of(tmp_path / "pipe.csv")
    with pytest.raises(PairloomError, match=r"save it as \.xlsx or CSV"):
        splits_of(write(tmp_path / "list.xls", b"\xd0\xcf\x11\xe0\0"))
    with pytest.raises(PairloomError, match="sources are images, CSV"):
        splits_of(write(tmp_path / "model.bin", b"\x80\x04\0"))


def test_a_zip_file_is_read_as_advised(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "set.zip", "w") as archive:
        archive.writestr("cats/a.jpg", picture())
    with pytest.raises(PairloomError, match="zip://::"):
        splits_of(path)
    assert pairs_of(f"zip://::{path}") == [(picture(), "cats")]


def test_a_remote_table_reads_only_its_own_file_system(tmp_path):
    local = write(tmp_path / "a.jpg", picture(0))
    root = f"memory://{tmp_path.name}"
    names = ["a.jpg", f"{root}/a.jpg", str(local), f"file://{local}", f"../..{local}", f"simplecache::file://{local}"]
    memory = fsspec.filesystem("memory")
    memory.pipe(f"{root}/a.jpg", picture(1))
    memory.pipe(f"{root}/list.jsonl", json_lines({"image": name} for name in names).encode())
    refused = ["path_not_allowed", "unsupported_scheme", "file_missing", "unsupported_scheme"]
    assert pairs_of(f"{root}/*.jsonl") == pairs_of(root) == [(result,) for result in [picture(1)] * 2 + refused]


class UnderListedFile(AbstractBufferedFile):
    def _fetch_range(self, start, end):
        return self.fs.content[start:end]


class UnderListingStore(AbstractFileSystem):
    protocol = "underlisted"
    content = b""

    def info(self, path, **_):
        return {"name": path, "type": "file", "size": len(self.content) // 5}

    def _open(self, path, mode="rb", **_):
        return UnderListedFile(self, path, mode)


@pytest.mark.parametrize("serve", [bytes, gzip.compress])
def test_a_file_longer_than_its_listed_size_is_read_to_its_end(monkeypatch, serve):
    urls = [f"http://a.test/{n}.jpg" for n in range(3000)]
    fsspec.register_implementation("underlisted", UnderListingStore, clobber=True)
    monkeypatch.setattr(UnderListingStore, "content", serve(json_lines({"url": url} for url in urls).encode()))
    assert pairs_of("underlisted://bucket/list.jsonl.gz") == [(url,) for url in urls]


def test_a_source_on_the_web_whose_body_is_cut_is_named():
    cut = status(200, {"Content-Length": 5000, "Connection": "close"}, b"url\nhttp://a.test/a.jpg\n")
    with Site({"/list.csv": cut}) as site, pytest.raises(PairloomError, match=f"cannot read {site.url}/list.csv: "):
        pairs_of(f"{site.url}/list.csv")


def test_what_a_table_on_the_web_names_is_left_to_the_fetcher(tmp_path):
    write(tmp_path / "list.csv", "image,text\n" + "a.jpg,one\nfile:///etc/a.png,two\n" * 100)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        site = f"http://127.0.0.1:{server.server_port}"
        try:
            assert pairs_of(f"{site}/list.csv?v=1") == [(f"{site}/a.jpg", "one"), ("unsupported_scheme", "two")] * 100
        finally:
            server.shutdown()
