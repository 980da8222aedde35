import multiprocessing
import os
import signal
import time

import pytest

from quietus.ledger import Ledger, LedgerUnavailableError


def test_a_process_is_alive_under_one_name_to_itself_and_to_others(ledger, fork):
    name = ledger.liveness.name()

    def look():
        assert ledger.liveness.name() != name
        assert ledger.liveness.is_alive(name)

    fork(look).finish()
    assert ledger.liveness.name() == name
    assert Ledger(ledger.location).liveness.is_alive(name)
    assert not ledger.liveness.is_alive("nobody")


def test_a_killed_process_is_dead_though_its_child_lives_on(location, fork):
    ledger = Ledger(f"{location}&lease=2" if "://" in str(location) else location)
    ours, theirs = multiprocessing.Pipe()

    def parent():
        name = ledger.liveness.name()
        if os.fork():
            signal.pause()
        ours.close()
        theirs.send((name, ledger.liveness.name()))
        theirs.poll(60)
        os._exit(0)

    process = fork(parent)
    with ours:
        assert ours.poll(60)
        name, child = ours.recv()
        assert ledger.liveness.is_alive(name)
        process.kill()
        process.join()
        for _ in range(300):
            if ledger.liveness.is_alive(name):
                time.sleep(0.1)
        assert (ledger.liveness.is_alive(name), ledger.liveness.is_alive(child)) == (False, True)


def test_the_dead_are_swept_away(ledger, folder, fork):
    fork(ledger.liveness.name).finish()
    name = ledger.liveness.name()
    assert os.listdir(folder / "running") == [name]


def test_a_process_that_cannot_announce_itself_is_refused_clearly(ledger, folder):
    (folder / "running").touch()
    with pytest.raises(LedgerUnavailableError, match="cannot record"):
        ledger.liveness.name()


def test_a_process_whose_file_was_removed_does_not_write_as_a_dead_one(ledger, folder):
    (folder / "running" / ledger.liveness.name()).unlink()
    assert ledger.liveness.is_alive(ledger.liveness.name())
