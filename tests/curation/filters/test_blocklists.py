import pytest

from pairloom.curation.core.errors import UsageError
from pairloom.curation.fetching.urls import host_or_nothing
from pairloom.curation.filters.blocklists import Blocklists
from pairloom.curation.filters.settings import FilterSettings
from tests.curation.sources.making import write


def listed(tmp_path, content):
    return Blocklists.read(FilterSettings(blocked_hosts=[f"@{write(tmp_path / 'hosts.txt', content)}"]))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_entry_blocks_the_host_that_the_client_would_ask(tmp_path, encoding):
    hosts = {
        "bu\u0308cher.test": "bücher.test",
        "ｗｉｄｅ.test": "wide.test",
        "भारत.test": "भारत.test",
        "[0::0:1]": "[::1]",
    }
    lists = listed(tmp_path, "\r\n".join(["# hosts", *hosts]).encode(encoding))
    assert [lists.blocks_host(host_or_nothing(f"http://{host}/a.jpg")) for host in hosts.values()] == [True] * 4


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b" \n", "is empty"),
        ("bücher.test".encode("cp1252"), "as UTF-8"),
        ("a.test".encode("utf-16-le"), "as UTF-8"),
        (b"a.test,b.test", "not a host name"),
    ],
)
def test_a_list_that_could_let_a_host_through_is_refused(tmp_path, content, message):
    with pytest.raises(UsageError, match=message):
        listed(tmp_path, content)
