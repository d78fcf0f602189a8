import uuid

from pairloom.curation.core.store import Store
from pairloom.curation.dataset import leases
from tests.commands import wait_for


def test_renewing_goes_on_after_the_store_was_out_of_reach(monkeypatch):
    store, renewals = Store(f"memory://{uuid.uuid4().hex}"), []

    def unreachable(name, text):
        renewals.append(name)
        raise LookupError("a client's own error, and no OSError")

    monkeypatch.setattr(leases, "_RENEW_SECONDS", 0.01)
    with leases.Lease(store, "job"):
        monkeypatch.setattr(store, "write_note", unreachable)
        assert wait_for(lambda: len(renewals) > 1, 30)


def test_a_local_lock_and_epoch_take_no_space(tmp_path):
    store = Store(tmp_path)
    before = leases.epoch(store)
    with leases.exclusive_lock(store), leases.new_epoch(store):
        during = leases.epoch(store)
        assert list(store.sizes("").values()) == [0, 0]
    assert len({before, during, leases.epoch(store)}) == 3
