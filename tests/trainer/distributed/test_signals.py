import signal

from pairloom.curation.core.store import Store
from pairloom.trainer.distributed.cluster import signals
from pairloom.trainer.runs import requests


def test_only_a_second_ctrl_c_after_a_while_insists(monkeypatch):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with signals.Signals() as noted:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.raise_signal(number)
        monkeypatch.setattr(signals, "_ECHO_SECONDS", -1)
        signal.raise_signal(signal.SIGTERM)
        assert (noted.first, noted.insists) == (signal.SIGTERM, False)
        signal.raise_signal(signal.SIGINT)
        assert noted.insists
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    assert signal.signal(signal.SIGINT, before) == signal.default_int_handler


def test_a_programs_own_handler_stays():
    heard = []
    before = signal.signal(signal.SIGTERM, lambda number, _: heard.append(number))
    with signals.Signals() as noted:
        signal.raise_signal(signal.SIGTERM)
    signal.signal(signal.SIGTERM, before)
    assert (heard, noted.first) == ([signal.SIGTERM], None)


def test_a_request_that_nobody_takes_up_is_given_up(tmp_path, monkeypatch):
    monkeypatch.setattr(requests, "_ANSWER_SECONDS", 0)
    assert not requests.is_listening(Store(tmp_path))
    assert not requests.ask(Store(tmp_path), requests.CheckpointRequest.STOP, lambda: False)
