import multiprocessing
import os
import resource
import signal

import pytest

from kit.stores import Store
from quietus.wrap import LedgerUnavailableError, SubjectForgottenError, governor, wrap

pytestmark = pytest.mark.on_both


def exit_code_of(work):
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join()
    return child.exitcode


class Files:
    """Outlives a process, and can kill it just after a change."""

    def __init__(self, folder, fatal=None):
        self.folder, self.fatal = folder, fatal

    def add(self, text, user_id):
        (self.folder / f"{user_id}.{text}").touch()
        self._done("add")

    def get_all(self, user_id):
        return list(self.folder.glob(f"{user_id}.*"))

    def search(self, query, user_id):
        return self.get_all(user_id)

    def delete_all(self, user_id):
        for path in self.get_all(user_id):
            path.unlink()
        self._done("delete_all")

    def _done(self, method):
        if method == self.fatal:
            os.kill(os.getpid(), signal.SIGKILL)


def test_a_process_killed_in_a_write_holds_up_no_erasure_and_raises_no_alarm(tmp_path):
    assert exit_code_of(lambda: wrap(Files(tmp_path, "add")).add("tea", "u1")) == -signal.SIGKILL
    memory = wrap(Files(tmp_path))
    assert governor(memory).ledger.verify().ok
    receipt = memory.forget("u1")
    assert (receipt.complete, receipt.data_found, memory.get_all("u1")) == (True, True, [])


def test_the_stores_own_delete_waits_for_the_outcome_of_a_write_that_another_process_answered(tmp_path):
    memory, fork = wrap(Files(tmp_path)), multiprocessing.get_context("fork")
    answered = fork.Event()
    child = fork.Process(target=lambda: (wrap(Files(tmp_path)).add("tea", "u1"), answered.set()))
    child.start()
    assert answered.wait(30)
    memory.delete_all("u1")
    child.join()
    assert [each.verdict for each in governor(memory).receipts("u1")] == ["verified"]


@pytest.mark.parametrize("resume", ["forget", "recheck"])
def test_an_erasure_resumes_after_its_process_is_killed(tmp_path, resume):
    memory = wrap(Files(tmp_path))
    memory.add("tea", "u1")
    memory.add("milk", "u1")
    memory.add("more", "alias")
    doomed = wrap(Files(tmp_path, "delete_all"))
    assert exit_code_of(lambda: doomed.forget("u1", aliases=["alias"])) == -signal.SIGKILL
    assert (governor(memory).receipts(), governor(memory).watched()) == ([], ["u1"])
    with pytest.raises(SubjectForgottenError, match="is being forgotten"):
        memory.add("tea", "u1")
    receipt = getattr(governor(memory), resume)("u1")
    assert (receipt.kind, receipt.complete, receipt.stores[0].copies[0].found_before) == ("erasure", True, 3)
    assert not list(tmp_path.iterdir())


@pytest.mark.folder_only
def test_a_full_disk_refuses_writes_before_the_store_sees_them_and_reads_go_on():
    def fill():
        memory = wrap(store := Store())
        memory.add("tea", user_id="u1")
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
        try:
            for call in (
                lambda: memory.add("milk", user_id="u1"),
                lambda: memory.update("m0", "milk"),
                lambda: memory.delete_all(user_id="u1"),
                lambda: memory.forget("u1"),
            ):
                with pytest.raises(LedgerUnavailableError):
                    call()
            assert wrap(store).search("tea", user_id="u1")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert [call for call in store.calls if call != "get_all"] == ["add", "search"]
        assert memory.forget("u1").complete

    assert exit_code_of(fill) == 0


def test_a_memory_whose_delete_outlived_its_process_is_not_missed(tmp_path):
    class WithIds(Files):
        def add(self, text, user_id):
            super().add(text, user_id)
            return {"id": f"{user_id}.{text}"}

        def get_all(self, user_id):
            return [{"id": each.name} for each in self.folder.glob(f"{user_id}.*")]

        def delete_all(self, user_id):
            for row in self.get_all(user_id):
                (self.folder / row["id"]).unlink()

        def delete(self, memory_id):
            (self.folder / memory_id).unlink()
            self._done("delete")

    def work():
        memory = wrap(WithIds(tmp_path, "delete"))
        memory.add("tea", user_id="u1")
        memory.delete(memory_id=memory.add("milk", user_id="u1")["id"])

    assert exit_code_of(work) == -signal.SIGKILL
    assert wrap(WithIds(tmp_path)).forget("u1").downstream_error is None
