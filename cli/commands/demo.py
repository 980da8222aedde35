"""`demo`: the whole story on a real Mem0. Each step shows what happened, and fails if it is wrong."""

import json
import logging
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from typer import Typer

from ...adapters.mem0.library.version import Version
from ...governance import InvalidInputError, Receipt, SubjectForgottenError, Verdict, verify_receipt
from ...ledger import Ledger, NotGenuineError, QuietusError
from ...ledger.options import LedgerOptions
from ...wrap import governor, wrap
from ..command import command
from ..offline import offline_memory
from ..output import Output, styled
from ..views import outcome, show_receipt

commands = Typer()

_ALICE = ("I live in Heidelberg.", "I am allergic to penicillin.")
_BOB = "I play the bassoon."


@command(commands)
def demo(out: Output) -> None:
    """See it all on a real Mem0, with no key or network."""
    with ExitStack() as stack:
        logging.disable(logging.WARNING)  # Mem0 warns about parts that the demo does not use.
        stack.callback(logging.disable, logging.NOTSET)
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="quietus-demo-")))
        with out.progress("Loading Mem0"):
            mem0 = offline_memory(folder / "mem0")
        stack.callback(mem0.vector_store.client.close)
        stack.callback(mem0.db.close)  # Older versions of `Memory` have no `close`.
        if (version := Version.of(mem0)).delete_all_resets:
            raise InvalidInputError(
                f"the demo needs mem0ai 1.0.6 or later: in {version.name}, `delete_all` deletes every user"
            )
        out.line(
            "This is a real Mem0 with embedded Qdrant, in a temporary folder. Only its models are stand-ins."
        )
        mem0.add("I collect sundials.", user_id="carol")
        mem0.delete_all(user_id="carol")
        memory = wrap(mem0, ledger=Ledger(folder / "ledger", options=LedgerOptions()))
        stack.enter_context(governor(memory))
        _Story(out, folder, memory).tell()


class _Story:
    def __init__(self, out: Output, folder: Path, memory: Any) -> None:
        self._out, self._folder, self._memory = out, folder, memory
        self._governor = governor(memory)
        self._steps = 0

    def tell(self) -> None:
        self._remember()
        left = self._delete_as_mem0_does()
        doubted = self._forget()
        erased = self._remedy()
        refusal = self._write_again()
        holders = self._search_bytes()
        forgery = self._verify_offline(erased, left)
        if not Version.of(self._memory.__wrapped__).is_before_2:
            self._seal()
        self._out.document(
            {
                "key": self._governor.ledger.verifier_key,
                "receipts": [receipt.to_dict() for receipt in (left, doubted, erased)],
                "refused_write": refusal,
                "files_with_erased_text": holders,
                "refused_edit": forgery,
            }
        )

    def _remember(self) -> None:
        self._step("memory = wrap(Memory()). Two people talk to the agent")
        for subject, text in [*(("alice", text) for text in _ALICE), ("bob", _BOB)]:
            self._memory.add(text, user_id=subject)
            self._out.line(f"{subject}: {text}")
        self._out.line("Before Quietus came, a third person was deleted with Mem0's own delete_all.")

    def _delete_as_mem0_does(self) -> Receipt:
        self._step('Mem0\'s own delete_all(user_id="alice")')
        self._out.line(f"Mem0 says: {self._memory.delete_all(user_id='alice')['message']}")
        holders = self._files_with(*_ALICE)
        _require(holders, "Mem0's delete leaves text behind")
        self._out.line(f"Her words are still in: {', '.join(holders)}")
        return self._show(self._governor.receipts("alice")[-1], Verdict.STILL_PRESENT)

    def _forget(self) -> Receipt:
        self._step('memory.forget("alice"). The old delete left history whose owner nobody can tell')
        return self._show(self._governor.forget("alice", requested_by="dpo"), Verdict.UNKNOWN)

    def _remedy(self) -> Receipt:
        self._step("Apply the remedy, and forget again")
        self._out.line(f"Orphaned rows removed: {sum(self._governor.purge_orphans().values())}")
        return self._show(self._governor.forget("alice", requested_by="dpo"), Verdict.VERIFIED)

    def _write_again(self) -> str:
        self._step("A late write for alice")
        try:
            self._memory.add(_ALICE[0], user_id="alice")
        except SubjectForgottenError as error:
            self._out.line(f"Refused: {error}")
            return str(error)
        raise _went_wrong("the late write is refused")

    def _search_bytes(self) -> list[str]:
        self._step("Search every byte of Mem0's files and of the ledger")
        hers, his = self._files_with(*_ALICE, "alice"), self._files_with(_BOB)
        self._out.line(f"Files with alice's words or id: {', '.join(hers) or 'none'}")
        self._out.line(f"Files with bob's words: {', '.join(his) or 'none'}")
        _require(his and not hers, "only bob's words remain")
        return hers

    def _verify_offline(self, genuine: Receipt, unwelcome: Receipt) -> str:
        self._step("An auditor checks receipts with the public key alone")
        key = self._governor.ledger.verifier_key
        self._out.line(f"Key: {key}")
        checked = verify_receipt(genuine.to_json(), key, subject_id="alice")
        self._out.line("The last receipt is genuine: ", outcome(checked))
        try:
            verify_receipt(json.dumps({**unwelcome.to_dict(), "verdict": Verdict.VERIFIED}), key)
        except NotGenuineError as error:
            self._out.line(f"The first one, with its verdict edited, is refused: {error}")
            return str(error)
        raise _went_wrong("an edited receipt is refused")

    def _seal(self) -> None:
        self._step("wrap(memory, seal=True): an erasure that reaches the backups")
        with governor(wrap(self._memory.__wrapped__, ledger=self._governor.ledger, seal=True)) as sealed:
            sealed.seal()
            _require(not self._files_with(_BOB), "no file has bob's words once they are sealed")
            self._out.line(
                f"No file has bob's words now, and Mem0 still answers: {_said(self._memory, 'bob')}"
            )
            shutil.copytree(self._folder / "mem0", self._folder / "backup")
            receipt = sealed.forget("bob")
        _require(receipt.complete and receipt.sealing, "bob's key is destroyed")
        backup = offline_memory(self._folder / "backup")
        with closing(backup), closing(backup.vector_store.client):
            rows = len(backup.vector_store.list(filters={"user_id": "bob"})[0])
            with governor(restored := wrap(backup, ledger=self._governor.ledger, seal=True)):
                said = _said(restored, "bob")
        _require(rows and not said, "the backup's rows stay dark")
        self._out.line(
            f"Back up, forget bob, and restore. His rows: {rows}. What Mem0 can read of them: {said}"
        )

    def _step(self, title: str) -> None:
        self._steps += 1
        self._out.line()
        self._out.line(styled(f"{self._steps}. {title}", "bold underline"))

    def _show(self, receipt: Receipt, expected: Verdict) -> Receipt:
        show_receipt(self._out, receipt)
        _require(receipt.verdict is expected, f"the verdict is {expected}")
        return receipt

    def _files_with(self, *texts: str) -> list[str]:
        """Return the files that hold any of the texts.

        A child process reads them: closing a database's file here would drop this process's locks on it.
        """
        found = subprocess.run(
            ["grep", "-rlF", *(f"-e{text}" for text in texts), "mem0", "ledger"],
            cwd=self._folder,
            capture_output=True,
            text=True,
        )
        _require(found.returncode <= 1, "grep reads every file")
        return sorted(found.stdout.splitlines())


def _said(memory: Any, subject: str) -> list[str]:
    return [row["memory"] for row in memory.get_all(filters={"user_id": subject})["results"]]


def _require(holds: object, claim: str) -> None:
    if not holds:
        raise _went_wrong(claim)


def _went_wrong(claim: str) -> QuietusError:
    return QuietusError(f"the demo failed to show that {claim}")
