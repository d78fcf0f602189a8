import base64
import os

import pytest

import pairloom
from pairloom.curation.core.credentials import masked, without_password
from pairloom.curation.core.locations import file_system_of
from tests import commands
from tests.curation.fetching.conftest import no_proxy_from_outside  # noqa: F401
from tests.curation.fetching.web import Site, picture, status
from tests.upkeep import files_of


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("https://me:p@ss@host/a.csv", "https://host/a.csv"),
        ("https://token@host:8443/a.csv", "https://host:8443/a.csv"),
        ("cannot use s3://KEY:ab/c+d@bucket/x: no", "cannot use s3://bucket/x: no"),
        ("https://h/a?X-Amz-Date=1&X-Amz-Signature=f&v=2", "https://h/a?v=2"),
        ("url='https://h/a?v=2&sig=f&w=3&token=g'", "url='https://h/a?v=2&w=3'"),
        *((url, url) for url in ("http://h:80/a@2x.png", "http://[::1]:80/a@b", "abfs://c@account/x", "/a?key=1")),
    ],
)
def test_only_the_secrets_go(given, expected):
    assert masked(given) == expected


def test_an_image_url_keeps_what_may_tell_it_from_another():
    assert without_password("https://me:pw@h/i?key=1&Signature=f") == "https://h/i?key=1"


def test_a_source_is_read_with_its_secrets_and_stored_without(tmp_path):
    def guarded(body):
        def route(request):
            allowed = request.headers["Authorization"] == f"Basic {base64.b64encode(b'me:hunter2').decode()}"
            request.send(body) if allowed else status(401)(request)

        return route

    with Site({"/1.jpg": guarded(picture(1)), "/2.jpg": guarded(picture(2)), "*": status(404)}) as site:
        whole, out = site.url.replace("://", "://me:hunter2@"), tmp_path / "out"
        table = f"image,text\n{whole}/1.jpg,A wall\n2.jpg,Another wall\n{whole}/3.jpg?Signature=hunter2,Gone\n"
        site.routes["/list.csv?token=hunter2"] = guarded(table.encode())
        options = ["--out", out, "--workers=1", "--set=fetch.allow_private=true", "--set=dedup.near=false"]
        done = commands.run("curate", f"{whole}/list.csv?token=hunter2", *options)
        with pytest.raises(pairloom.PairloomError, match=f"{site.url}/missing.csv does not exist"):
            pairloom.curate(f"{whole}/missing.csv?token=hunter2", out)
    dataset = pairloom.open_dataset(out)
    assert dataset.ledger()["reason"].to_pylist() == [None, "http_401", "http_404"]
    assert [source.location for source in dataset.manifest.sources] == [f"{site.url}/list.csv"]
    published = [content for name, content in files_of(out).items() if not name.startswith("staging/")]
    assert "hunter2" not in done.stdout + done.stderr + str(dataset.ledger().to_pylist()) + str(published)


def test_a_secret_that_would_have_to_be_stored_is_refused_and_not_repeated(tmp_path):
    secret = "s3://KEY:hunter2@bucket/x"
    for out, settings in [(secret, {}), (tmp_path / "out", {"balance.concepts": secret})]:
        with pytest.raises(pairloom.UsageError, match=r"credentials go in|cannot hold a password") as refusal:
            pairloom.curate(tmp_path, out, settings=settings)
        assert "hunter2" not in str(refusal.value)


def test_cloud_libraries_are_kept_from_the_metadata_service_unless_asked(monkeypatch):
    monkeypatch.setattr(os, "environ", {"NO_GCE_CHECK": "false"})
    file_system_of("memory://any")
    assert os.environ == {"NO_GCE_CHECK": "false", "AWS_EC2_METADATA_DISABLED": "true"}
