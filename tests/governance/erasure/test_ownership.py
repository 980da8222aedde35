"""An id alone does not show whose a row is, or that a store is the same store."""

import gc
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from uuid import UUID, uuid4

import httpx
import psycopg
import pytest
import time_machine
from fastapi import FastAPI, Request
from sqlalchemy import create_engine, orm

from kit import needs
from kit.sidecar import serve_asgi, sidecar
from kit.stores import Gate, Store, texts
from quietus.governance import Governor, RetentionRule
from quietus.wrap import Adapter, Copy, LegalHoldError, governor, provenance, wrap

SOON = {"timeout": 0.3}


def codes(receipt):
    return {code for store in receipt.stores for code in store.reason_codes}


class Table:
    """SQLite gives the number of a table's last row to the next one, once that row is deleted."""

    def __init__(self):
        self._db = sqlite3.connect(":memory:", check_same_thread=False, isolation_level=None)
        self._db.row_factory = lambda _, row: dict(zip(("id", "user_id", "memory"), row, strict=True))
        self._db.execute("CREATE TABLE m (id INTEGER PRIMARY KEY, user_id TEXT, memory TEXT)")

    def add(self, text, user_id):
        return {"id": self._db.execute("INSERT INTO m VALUES (NULL, ?, ?)", (user_id, text)).lastrowid}

    def get_all(self, user_id):
        return self._db.execute("SELECT * FROM m WHERE user_id = ?", (user_id,)).fetchall()

    search = get_all

    def delete(self, memory_id):
        self._db.execute("DELETE FROM m WHERE id = ?", (memory_id,))

    def delete_all(self, user_id):
        self._db.execute("DELETE FROM m WHERE user_id = ?", (user_id,))


class TableWithGet(Table):
    def get(self, memory_id):
        return self._db.execute("SELECT * FROM m WHERE id = ?", (memory_id,)).fetchone()


class TableWithBareGet(Table):
    def get(self, memory_id):
        return (TableWithGet.get(self, memory_id) or {}).get("memory")


class DeletesUsers(Table):
    def delete(self, user_id):
        self.delete_all(user_id)


class Lagging(Store):
    def _of(self, user_id):
        return [row for row in super()._of(user_id) if row["memory"] != "late"]

    def delete(self, memory_id):
        """Does not see a row that is not indexed, and says nothing."""


@pytest.mark.parametrize("zero", ["0", 0])
@pytest.mark.parametrize("names_subject", [True, False])
def test_the_id_zero_never_stands_for_everyone(zero, names_subject):
    class FiltersIfTrue(Store):
        def _of(self, user_id):
            return super()._of(user_id) if user_id else list(self.rows.values())

        def get_all(self, user_id=None):
            return [row if names_subject else {"id": row["id"]} for row in self._of(user_id)]

    memory = wrap(store := FiltersIfTrue())
    memory.add("tea", user_id=zero)
    memory.add("milk", user_id="1")
    receipt = memory.forget(zero, **SOON)
    assert "milk" in texts(store)
    assert receipt.complete == (names_subject and texts(store) == ["milk"])


def test_the_number_zero_is_erased_where_it_is_an_id():
    memory = wrap(store := Store())
    memory.add("tea", user_id=0)
    assert (memory.forget(0).complete, texts(store)) == (True, [])


@pytest.mark.parametrize("kind", [Table, TableWithGet, TableWithBareGet, DeletesUsers])
def test_an_erasure_leaves_the_row_that_took_a_recorded_rows_number(kind):
    memory = wrap(table := kind())
    memory.add("tea", user_id="ada")
    Table.delete(table, memory.add("expired", user_id="ada")["id"])
    table.add("milk", "2")
    assert memory.forget("ada", **SOON).verdict != "still_present"
    assert governor(memory).recheck("ada", **SOON).verdict != "still_present"
    assert (table.get_all("ada"), len(table.get_all("2"))) == ([], 1)


@pytest.mark.parametrize("kind", [Table, TableWithGet, TableWithBareGet])
@pytest.mark.parametrize("gone", ["delete", "delete_all", "expired"])
def test_retention_leaves_the_row_that_took_an_old_rows_number(kind, gone):
    memory = wrap(table := kind())
    key = memory.add("tea", user_id="ada")["id"]
    {"delete": memory.delete, "expired": table.delete}.get(gone, lambda _: memory.delete_all("ada"))(key)
    table.add("milk", "bob")
    time.sleep(0.01)
    verdict = governor(memory).apply_retention([RetentionRule(1e-9)]).verdict
    assert len(table.get_all("bob")) == 1
    assert verdict == ("unknown" if gone == "expired" else "verified")


@pytest.mark.parametrize("kind", [Table, TableWithGet])
def test_one_memory_is_erased_under_its_present_owner(kind):
    memory = wrap(table := kind())
    for user in "abcde":
        memory.delete(memory.add("tea", user_id=user)["id"])
    receipt = memory.forget_memory(memory.add("milk", user_id="bob")["id"])
    assert (receipt.verdict, receipt.certificate.subject_id, table.get_all("bob")) == ("verified", "bob", [])


def test_a_soft_delete_is_still_present():
    class HidesRows(Store):
        hidden = False

        def get(self, memory_id):
            return self.rows.get(memory_id)

        def get_all(self, user_id=None):
            return [] if self.hidden else self._of(user_id)

        def delete_all(self, user_id=None):
            self.hidden = True

    memory = wrap(HidesRows())
    memory.add("tea", user_id="u1")
    assert memory.forget("u1", **SOON).verdict == "still_present"


@dataclass
class Row:
    id: str


@pytest.mark.parametrize("shape", [lambda key: {"id": key}, Row, lambda key: {"data": {"id": key}}, str])
def test_an_adds_id_is_expected_in_the_listing_whatever_the_answers_shape(shape):
    class Shaped(Lagging):
        def add(self, text, user_id=None):
            key = uuid4().hex
            self.rows[key] = {"id": key, "memory": text, "user_id": user_id, "run_id": None}
            return shape(key)

    memory = wrap(Shaped())
    memory.add("tea", user_id="u1")
    assert memory.forget("u1").complete
    memory.add("tea", user_id="u2")
    memory.add("late", user_id="u2")
    assert codes(memory.forget("u2")) == {"not_listed"}


@pytest.mark.parametrize(("kept", "verdict"), [("milk", "verified"), ("late", "unknown")])
def test_a_narrow_delete_accounts_only_for_what_was_listed(kept, verdict):
    memory = wrap(Lagging())
    memory.add("coffee", user_id="u1", run_id="b")
    memory.add("tea", user_id="u1", run_id="a")
    memory.add(kept, user_id="u1", run_id="b")
    memory.delete_all(user_id="u1", run_id="a")
    assert memory.forget("u1").verdict == verdict


def test_a_reset_accounts_for_all_that_was_written_before_it():
    class Resets(Table):
        def reset(self):
            self._db.execute("DELETE FROM m")

    memory = wrap(Resets())
    memory.add("tea", user_id="u1")
    memory.reset()
    assert memory.forget("u1").complete


def test_two_tables_in_one_database_are_two_stores():
    def bound(kind, table):
        return Adapter(
            kind,
            calls={"add": "write"},
            delete=Table.delete_all,
            copies=[Copy("rows", Table.get_all)],
            location=lambda _: "postgresql://db/app",
        ).bind(table)

    tables = {"notes": Table(), "chats": Table()}
    for kind, table in tables.items():
        with governor(client := wrap(table, name=kind, adapter=bound(kind, table).adapter)):
            client.add("tea", "u1")
    assert codes(Governor(stores={"notes": bound("notes", tables["notes"])}).forget("u1")) == {"not_read"}
    assert Governor(stores={kind: bound(kind, table) for kind, table in tables.items()}).forget("u1").complete


@pytest.mark.slow
@pytest.mark.parametrize("apart", ["path", "key", None])
def test_two_services_at_one_url_are_two_stores_if_their_data_is(tmp_path, monkeypatch, apart):
    app, rows = FastAPI(), {}

    @app.post("/{path}/{verb}")
    async def serve(path: str, verb: str, request: Request):
        where = {"path": path, "key": request.headers["authorization"]}.get(apart)
        own = rows.setdefault((where, (body := await request.json())["subject_id"]), [])
        own[:] = {"add": [*own, body.get("text")], "delete": []}.get(verb, own)
        return own if verb == "get_all" else {"ok": True}

    def settings(name):
        monkeypatch.setenv("KEY", "same" if apart == "path" else name)
        folder = name if apart == "path" else "v1"
        paths = {verb: f"/{folder}/{verb}" for verb in ("add", "search", "delete", "get_all")}
        return {name: {"kind": "http", "url": url, "api_key_env": "KEY", **paths}}

    with serve_asgi(app) as url:
        admin = None
        for name in ("notes", "chats"):
            with sidecar(tmp_path, settings(name)) as running:
                admin, body = admin or running.admin, {"text": "tea", "subject_id": "u1"}
                httpx.post(f"{running.url}/v1/wrap/add", json=body, headers=admin).raise_for_status()
        with sidecar(tmp_path, settings("notes")) as running:
            assert running.governor.forget("u1").verdict == ("unknown" if apart else "verified")


def test_a_delete_that_takes_zero_for_everyone_is_not_sent_it():
    class DeletesAllIfFalse(Table):
        delete = None

        def delete_all(self, user_id=None):
            self._db.execute("DELETE FROM m WHERE user_id = ? OR ?", (user_id, not user_id))

    memory = wrap(table := DeletesAllIfFalse())
    memory.add("tea", user_id="0")
    memory.add("milk", user_id="1")
    assert (memory.forget("0").complete, len(table.get_all("1"))) == (True, 1)


def test_a_delete_whose_argument_may_be_a_user_is_not_given_a_memorys_id():
    class DeletesUids(Table):
        def delete(self, uid):
            self.delete_all(uid)

    memory = wrap(table := DeletesUids())
    key = memory.add("tea", user_id="7")["id"]
    memory.add("milk", user_id=str(key))
    assert (codes(memory.forget_memory(key)), len(table.get_all(str(key)))) == ({"whole_subjects_only"}, 1)


def test_a_new_row_with_an_old_rows_number_is_young():
    memory = wrap(table := Table())
    memory.delete(memory.add("tea", user_id="ada")["id"])
    with time_machine.travel(datetime.now(UTC) + timedelta(days=2)):
        memory.add("milk", user_id="ada")
        governor(memory).apply_retention([RetentionRule(1)])
    assert len(table.get_all("ada")) == 1


@pytest.mark.parametrize("reused", ["source", "derived", None])
def test_lineage_does_not_follow_a_number_to_another_memory(reused):
    memory = wrap(table := Table())
    key = memory.add("tea", user_id="ada")["id"]
    if reused == "source":
        memory.delete(key)
        key = memory.add("milk", user_id="bob")["id"]
    with provenance(derives_from=[key]):
        summary = memory.add("a summary", user_id="team")["id"]
    if reused == "derived":
        memory.delete(summary)
        memory.add("unrelated", user_id="team")
    assert (memory.forget("ada", derived=True).complete, len(table.get_all("team"))) == (True, bool(reused))


@pytest.mark.parametrize("case", ["older", "deleted before", "names nobody", "other spelling"])
def test_a_row_that_can_still_be_fetched_is_never_verified(case):
    class SoftDeletes(TableWithGet):
        hidden = frozenset()

        def add(self, text, user_id):
            return super().add(text, user_id.lower())

        def get(self, memory_id):
            row = super().get(memory_id)
            return row and ({"memory": row["memory"]} if case == "names nobody" else row)

        def get_all(self, user_id):
            return [row for row in super().get_all(user_id.lower()) if row["id"] not in self.hidden]

        def delete(self, memory_id):
            self.hidden |= {int(memory_id)}

        def delete_all(self, user_id):
            self.hidden |= {row["id"] for row in self.get_all(user_id)}

    memory, user = wrap(table := SoftDeletes()), "Ada" if case == "other spelling" else "ada"
    key = (table if case == "older" else memory).add("tea", user_id=user)["id"]
    if case == "deleted before":
        memory.delete(key)
    assert not any(memory.forget(user, timeout=0.1).complete for _ in range(2))


def test_a_delete_in_another_store_accounts_for_no_row_of_this_one():
    one, other = wrap(Table()), wrap(Table())
    one.add("tea", user_id="ada")
    other.delete(other.add("milk", user_id="bob")["id"])
    assert not other.forget("ada").complete


@pytest.mark.parametrize("sign", ["drift", "baseline", "export", "readmit"])
def test_an_old_receipt_is_not_cited_once_it_may_be_out_of_date(sign):
    here, there = wrap(Store(), name="here"), wrap(store := Store(), name="there")
    there.add("tea", user_id="ada")
    assert there.forget("ada").complete
    assert here.forget("ada").complete
    store.add("tea", user_id="ada")
    getattr(governor(there), sign)(["ada"] if sign in ("drift", "baseline") else "ada")
    assert codes(here.forget("ada")) == {"not_read"}
    assert there.forget("ada").complete


class TextIds(TableWithGet):
    """SQLite refuses a `UUID` object. In PostgreSQL that would also abort the transaction."""

    def __init__(self):
        super().__init__()
        self._db.executescript("DROP TABLE m; CREATE TABLE m (id TEXT, user_id TEXT, memory TEXT)")

    def add(self, text, user_id):
        self._db.execute("INSERT INTO m VALUES (?, ?, ?)", (key := str(uuid4()), user_id, text))
        return {"id": key}

    def give_to(self, user_id):
        self._db.execute("UPDATE m SET user_id = ?", (user_id,))


class NoResultFoundError(Exception):
    pass


@pytest.mark.parametrize(
    "none", [None, NoResultFoundError(), ValueError("id not found"), {"error": "Not found"}, {"results": []}]
)
def test_a_memory_is_asked_for_in_its_own_type_and_may_be_missing_in_any_usual_way(none):
    class Says(TextIds):
        def get(self, memory_id):
            if not (row := super().get(memory_id)) and isinstance(none, Exception):
                raise none
            return row or none

    memory = wrap(Says())
    keys = [memory.add(text, user_id="ada")["id"] for text in ("tea", "milk")]
    assert memory.forget_memory(keys[0]).verdict == "verified"
    assert memory.forget("ada").complete


def test_a_get_that_fails_is_no_proof():
    class Down(TextIds):
        def get(self, memory_id):
            raise ConnectionError

    memory = wrap(table := Down())
    memory.add("tea", user_id="ada")
    assert (codes(memory.forget("ada", **SOON)), table.get_all("ada")) == ({"failed"}, [])


@pytest.mark.parametrize("gets", [True, False])
def test_a_row_that_was_given_to_a_held_person_stays(gets):
    table = TextIds() if gets else type("NoGet", (TextIds,), {"get": None})()
    memory = wrap(table)
    key = memory.add("tea", user_id="guest")["id"]
    table.give_to("bob")
    hold = governor(memory).holds.add("bob", reason="a dispute")
    assert memory.forget("guest", **SOON).verdict == "unknown"
    if gets:
        with pytest.raises(LegalHoldError):
            memory.forget_memory(key)
        governor(memory).holds.release(hold.id)
        assert codes(memory.forget("guest", **SOON)) == {"other_id"}
    assert len(table.get_all("bob")) == 1


def test_a_hidden_row_that_names_its_owner_by_a_key_is_not_verified():
    class ByKey(TableWithGet):
        hidden = False

        def add(self, text, user_id):
            return super().add(text, "17")

        def get_all(self, user_id):
            return [] if self.hidden else super().get_all("17")

        def delete_all(self, user_id):
            self.hidden = True

    memory = wrap(ByKey())
    memory.add("tea", user_id="ada")
    assert [memory.forget("ada", **SOON).verdict for _ in range(2)] == ["unknown", "unknown"]


@pytest.mark.parametrize("delete", ["delete_all", "delete"])
def test_a_table_whose_numbers_are_reused_is_one_store_to_each_new_client(delete):
    def client():
        gc.collect()
        (table := Table())._db = shared
        return wrap(table)

    gc.freeze()  # Or each collection would walk all that earlier tests have left.
    shared = Table()._db
    client().delete(client().add("tea", user_id="bob")["id"])
    key = client().add("tea", user_id="ada")["id"]
    getattr(client(), delete)(key if delete == "delete" else "ada")
    client().add("milk", user_id="ada")
    assert client().forget("ada").complete


def test_few_memories_are_asked_for_by_id_however_many_were_listed():
    memory = wrap(table := TextIds())
    for _ in range(60):
        memory.add("tea", user_id="ada")
    table._db.set_trace_callback((statements := []).append)
    assert memory.forget("ada").complete
    assert 0 < sum("WHERE id" in each for each in statements) <= 25


def test_a_rows_own_list_is_not_taken_for_the_memories_that_were_made():
    class Cites(TextIds):
        get = None

        def add(self, text, user_id):
            return {**super().add(text, user_id), "data": self.get_all("bob")}

    (table := Cites()).add("milk", "bob")
    memory = wrap(table)
    memory.add("tea", user_id="ada")
    assert (memory.forget("ada").complete, len(table.get_all("bob"))) == (True, 1)


def test_a_delete_that_is_not_committed_is_not_verified():
    memory = wrap(table := Table())
    memory.add("tea", user_id="ada")
    table._db.execute("BEGIN")
    assert [codes(memory.forget("ada")) for _ in range(2)] == [{"uncommitted"}] * 2
    table._db.execute("COMMIT")
    assert memory.forget("ada").complete


@pytest.mark.parametrize(("column", "subject"), [("integer", 42), ("text", "42"), ("text", str(UUID(int=7)))])
@pytest.mark.parametrize("autocommit", [True, False])
def test_postgresql_is_asked_in_the_type_of_its_column(column, subject, autocommit):
    class OnPostgres:
        def __init__(self, connection):
            self._db = connection
            connection.execute(f"CREATE TEMP TABLE m (user_id {column})")

        def add(self, text, user_id):
            self._db.execute("INSERT INTO m VALUES (%b)", (user_id,))

        def get_all(self, user_id):
            return self._db.execute("SELECT * FROM m WHERE user_id = %b", (user_id,)).fetchall()

        search = get_all

        def delete_all(self, user_id):
            self._db.execute("DELETE FROM m WHERE user_id = %b", (user_id,))
            self._db.commit()

    if not autocommit:
        OnPostgres.delete_all.__annotations__["user_id"] = type(subject) | None
    with psycopg.connect(needs.postgres_url(), autocommit=autocommit) as connection:
        memory = wrap(OnPostgres(connection))
        memory.add("tea", user_id=subject)
        assert (memory.forget(subject, timeout=2).complete, memory.get_all(subject)) == (True, [])


@pytest.mark.parametrize("kind", [Table, TextIds])
def test_another_spelling_of_a_held_id_deletes_nothing(kind):
    class IgnoresCase(kind):
        def get_all(self, user_id):
            rows = super().get_all(user_id.lower())
            return rows if kind is Table else [{"id": row["id"]} for row in rows]

        def delete_all(self, user_id):
            super().delete_all(user_id.lower())

    memory = wrap(table := IgnoresCase())
    memory.add("tea", user_id="ada")
    governor(memory).holds.add("ada", reason="a dispute")
    assert (codes(memory.forget("Ada", **SOON)), len(table.get_all("ada"))) == ({"other_id"}, 1)


@pytest.mark.parametrize(
    ("kept", "verdict"), [({"old_memory": "tea"}, "still_present"), ({"event": "DELETE"}, "verified")]
)
def test_an_inferred_clients_history_is_read_back(kept, verdict):
    class KeepsHistory(TextIds):
        def history(self, memory_id):
            return [kept]

    memory = wrap(KeepsHistory())
    memory.add("tea", user_id="ada")
    assert memory.forget("ada").verdict == verdict


def test_an_add_that_another_thread_has_yet_to_commit_is_waited_for(tmp_path):
    class Base(orm.DeclarativeBase):
        pass

    class Note(Base):
        __tablename__ = "notes"
        id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
        user_id: orm.Mapped[str]

    class Notes:
        def __init__(self):
            Base.metadata.create_all(engine := create_engine(f"sqlite:///{tmp_path}/notes.db"))
            self.session = orm.scoped_session(orm.sessionmaker(engine))

        def add(self, text, user_id):
            self.session.add(Note(user_id=user_id))

        def get_all(self, user_id):
            with self.session.session_factory() as session:
                return session.query(Note.user_id).filter_by(user_id=user_id).all()

        search = get_all

        def delete_all(self, user_id):
            with self.session.session_factory.begin() as session:
                session.query(Note).filter_by(user_id=user_id).delete()

    memory = wrap(notes := Notes())
    memory.add("tea", user_id="ada")
    notes.session.commit()
    memory.add("milk", user_id="ada")
    assert codes(memory.forget("ada", **SOON)) == {"unsettled_write"}
    notes.session.commit()
    assert (memory.forget("ada").complete, notes.get_all("ada")) == (True, [])


def test_a_row_that_was_listed_before_its_add_had_answered_is_accounted_for():
    class AnswersLate(Store):
        gate = Gate()

        def add(self, text, user_id=None):
            answer = super().add(text, user_id)
            self.gate.wait()
            return answer

    memory = wrap(store := AnswersLate())
    with ThreadPoolExecutor(1) as pool:
        pool.submit(memory.add, "tea", user_id="ada")
        assert store.gate.reached.wait(60)
        assert codes(memory.forget("ada", **SOON)) == {"unsettled_write"}
        store.gate.open()
    assert (memory.forget("ada").complete, texts(store)) == (True, [])
