"""`Adapter` and `Copy`, with which a user describes any client, and the store that is built from them."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any
from uuid import UUID

from .answers import field_of, id_of, read_fetched, read_listing, says_not_found
from .calls import Call, Effect, ObjectId, Outcome, Status
from .copies import CopyClass, Doubt, FetchedRow, ReadResult, SubjectQuery
from .id_forms import for_each_form, id_forms, may_be_wrong_type, refuses_type
from .loop import HomeLoop
from .methods import UNNAMED, Arguments, MethodStore, content, id_text, is_id, may_take
from .store import NOT_COVERED, InMemory, Store, UnsupportedStore
from .transactions import open_transactions, uncommitted_add


@dataclass(frozen=True)
class Copy:
    """One place where the store keeps a subject's data. Each function takes `(client, subject_id)`."""

    name: str
    find: Callable[[Any, Any], Any]
    """Returns the subject's rows: a list, bare or under `results`, `memories`, `data` or `items`."""
    purge: Callable[[Any, Any], Any] | None = None
    """Removes the subject's rows, if the store's own delete does not."""


@dataclass(frozen=True)
class Adapter:
    """Describes a client to `wrap()`. Its functions take the client first, and may return awaitables."""

    kind: str
    _: KW_ONLY
    calls: Mapping[str, str]
    """Each method's effect: read, write, update, delete, delete_subject, reset or admin."""
    delete: Callable[[Any, Any], Any]
    """Deletes one subject."""
    copies: Sequence[Copy] = ()
    """Where the store keeps a subject's data. With no Copy to read back, every receipt is `unknown`."""
    subject: str | Callable[[Arguments], Any] = "user_id"
    """The argument that names the subject, or a function that finds the id in a call's arguments by name."""
    subject_type: type[str | int | UUID] | None = None
    """The type in which the client takes a subject's id. Without it, each type that fits an id is tried."""
    object_id: str = "memory_id"
    """The argument of an update or a delete that names a memory, by the `id` in its add's answer."""
    delete_memory: Callable[[Any, Any], Any] | None = None
    """Deletes one memory: `(client, memory_id)`. The first Copy must list the memories with their `id`."""
    get_memory: Callable[[Any, Any], Any] | None = None
    """Fetches one memory: `(client, memory_id)`. If there is none, returns None or raises `LookupError`."""
    rows_expire: bool = False
    """The store removes rows by itself, so a memory that a listing lacks is taken to be gone."""
    add: Callable[..., Any] | None = None
    """Adds a memory: `(client, text, subject_id)`."""
    search: Callable[..., Any] | None = None
    """Searches one subject's memories: `(client, query, subject_id)`."""
    location: Callable[[Any], str] | None = None
    """Returns where the client's data lives, such as a URL. Without it, the store's name is the location."""
    not_covered: Sequence[str] = NOT_COVERED

    def __post_init__(self) -> None:
        for method, effect in self.calls.items():
            if effect not in list(Effect):
                raise ValueError(f"calls[{method!r}] must be one of {', '.join(Effect)}")
        if self.subject_type not in (None, str, int, UUID):
            raise ValueError("subject_type must be str, int or UUID")
        if len({copy.name for copy in self.copies}) < len(self.copies):
            raise ValueError("each Copy needs a name of its own")

    def bind(self, client: Any) -> Store:
        """Return the client as a store, for `Governor(stores=...)`."""
        return DescribedStore(client, self)


class DescribedStore(MethodStore):
    memory_not_covered = ("rows_beyond_the_listing",)
    get_raises_if_absent = False

    def __init__(self, client: Any, adapter: Adapter) -> None:
        super().__init__(client)
        self.adapter = adapter
        self.kind = self.default_name = adapter.kind
        self.not_covered = adapter.not_covered
        if isinstance(adapter.subject, str):
            self.owner_fields = (adapter.subject,)
        self.effects = {method: Effect(effect) for method, effect in adapter.calls.items()}
        self.location = adapter.location(client) if adapter.location else None
        self.section = adapter.kind if self.location else None
        self.in_memory = InMemory.NOTHING if self.location else InMemory.UNKNOWN
        self.rows_expire, self.gets_by_id = adapter.rows_expire, adapter.get_memory is not None
        self.deletes_by_id = adapter.delete_memory is not None
        self._id_types: set[type] = set()
        self._subject_types: set[type] = set()
        self._uncommitted: list[object] = []
        """The transactions that a delete has left open."""
        self._own_loop = HomeLoop()
        _require_subject_argument(client, adapter)
        writes = (
            getattr(client, name, None) for name, effect in self.effects.items() if effect != Effect.READ
        )
        if any(inspect.iscoroutinefunction(each) for each in (*writes, adapter.delete)):
            self.loop = self._own_loop

    def resolve(self, answer: Any) -> Any:
        return self._own_loop.resolve(answer)

    def close(self) -> None:
        self._own_loop.close()

    def describe(self, method: str, given: Arguments, defaults: Arguments) -> Call:
        adapter, effect = self.adapter, self.effect(method)
        subject = self._subject_in({**defaults, **given})
        people, keys = _each(subject), _each(None if effect is Effect.WRITE else given.get(adapter.object_id))
        subjects = tuple(map(id_text, people))
        self._subject_types.update(map(type, people))
        objects = tuple(ObjectId("memory", id_text(key)) for key in keys)
        # A function that finds the subject has seen the unnamed arguments too.
        unread = (UNNAMED in given and isinstance(adapter.subject, str)) or not all(map(is_id, people + keys))
        if effect is Effect.DELETE_SUBJECT:
            # Any argument but the one that gives the subject may narrow the delete.
            narrowing = [name for name, value in given.items() if value != defaults.get(name)]
            others = [
                name
                for name in narrowing
                if not _is_only(subject, given[name], self._subject_in({name: given[name]}))
            ]
            if len(subjects) != 1 or others or unread:
                effect = Effect.DELETE
        anybody = (unread or not (subjects or objects)) and effect is not Effect.ADMIN
        return Call(method, effect, subjects, objects, content(given) if effect.adds else b"", anybody)

    def outcome(self, call: Call, answer: Any) -> Outcome:
        if isinstance(answer, Mapping) and "id" in answer:
            self._id_types.add(type(answer["id"]))
        outcome, pending = super().outcome(call, answer), uncommitted_add(self.client)
        return replace(outcome, has_committed=pending) if pending and call.effect.adds else outcome

    def copies(self) -> Sequence[CopyClass]:
        return [
            CopyClass(
                copy.name,
                partial(self._find, copy),
                partial(self._change, copy.purge) if copy.purge else None,
            )
            for copy in self.adapter.copies
        ] or [CopyClass("memories", lambda query: ReadResult(doubt=Doubt.NO_READ_BACK))]

    def delete(self, query: SubjectQuery) -> Outcome:
        self._change(self.adapter.delete, query)
        return Outcome(Status.APPLIED)

    @property
    def deletes_memories(self) -> bool:
        return self.adapter.delete_memory is not None

    def memory_copies(self) -> Sequence[CopyClass]:
        if not self.deletes_memories:
            return super().memory_copies()
        copies = self.adapter.copies
        return [CopyClass(copy.name, partial(self._find_selected, copy)) for copy in copies] or self.copies()

    def delete_memories(self, query: SubjectQuery) -> Outcome:
        """Delete each selected memory by id, whether or not the listing shows it.

        A listing may be cut short. An unlisted memory may also be gone already, so a failure to delete
        one is ignored.
        """
        delete, copies = self.adapter.delete_memory, self.adapter.copies
        assert delete
        listed = self._find(copies[0], query).rows if copies and query.subject else ()
        own_ids = {str(key): key for key in map(id_of, listed) if key is not None}
        for key in sorted(query.ids("memory")):
            if key in own_ids or not copies:
                self.resolve(delete(self.client, own_ids.get(key, key)))
                continue
            with suppress(Exception):
                if self._may_delete_unlisted(memory := ObjectId("memory", key), query):
                    self._by_id(delete, memory)
        self._note_transactions(query)
        return Outcome(Status.APPLIED)

    def get_object(self, object_id: ObjectId) -> FetchedRow | None:
        assert self.adapter.get_memory
        rows = filter(None, map(read_fetched, self._by_id(self.adapter.get_memory, object_id)))
        return next((FetchedRow(row, self._owner_of(row)) for row in rows), None)

    def delete_object(self, object_id: ObjectId) -> bool:
        """A delete that says nothing has removed the object only if a second one does not find it."""
        assert self.adapter.delete_memory
        delete = partial(self._by_id, self.adapter.delete_memory, object_id)
        found = [answer for answer in delete() if not _says_none_deleted(answer)]
        return bool(found) and (
            any(isinstance(answer, int) for answer in found) or all(map(_says_none_deleted, delete()))
        )

    def offers(self, method: str) -> bool:
        return getattr(self.adapter, method) is not None

    def add(self, text: Any, subject: str, **options: Any) -> Any:
        if not self.adapter.add:
            raise UnsupportedStore("its Adapter has no `add`")
        return self.adapter.add(self.client, text, subject, **options)

    def search(self, query: Any, subject: str, **options: Any) -> Any:
        if not self.adapter.search:
            raise UnsupportedStore("its Adapter has no `search`")
        return self.adapter.search(self.client, query, subject, **options)

    def _subject_in(self, arguments: Arguments) -> Any:
        """Return the subject's id. A call in which it cannot be found is anybody's."""
        if isinstance(subject := self.adapter.subject, str):
            return arguments.get(subject)
        with suppress(Exception):
            return subject(arguments)
        return None

    def _by_id(self, call: Callable[[Any, Any], Any], object_id: ObjectId) -> list[Any]:
        """Call a function with an object's id, in each type that the store has given ids in.

        A guessed type may fail a query, and with it the application's transaction. An object that is not
        found gives False.
        """

        def answer(form: object) -> Any:
            try:
                return self.resolve(call(self.client, form))
            except Exception as error:
                if says_not_found(error):
                    return False
                raise

        forms = id_forms(object_id.id)
        if given := [form for form in forms if type(form) in self._id_types]:
            return list(map(answer, given))
        try:
            return [answer(forms[0])]
        except Exception as error:
            if len(forms) == 1 or not may_be_wrong_type(error):
                raise
            return for_each_form(answer, forms[1:])

    def _owner_of(self, row: Any) -> str | None:
        """Return the subject that a row names, if it names one."""
        return id_text(subject) if (subject := self._subject_of(row)) is not None and is_id(subject) else None

    def _subject_of(self, row: Any) -> Any:
        name = self.adapter.subject
        return field_of(row, name) if isinstance(name, str) else self._subject_in(row)

    def _may_delete_unlisted(self, memory: ObjectId, query: SubjectQuery) -> bool:
        if not self.gets_by_id:
            return memory not in query.may_be_anothers
        found = self.get_object(memory)
        return bool(found and _is_selected(found, memory, query))

    def _find(self, copy: Copy, query: SubjectQuery) -> ReadResult:
        results: list[ReadResult] = []
        still_open = open_transactions(self.client) if self._uncommitted else []
        self._uncommitted = [each for each in self._uncommitted if any(each is one for one in still_open)]
        read = partial(self._read_form, copy)
        for result in for_each_form(read, self._forms_of(query.subject), partial(refuses_type, read)):
            if result not in results:  # A store that takes 42 for "42" gives the same rows twice.
                results.append(result)
                query.had_rows |= bool(result.rows)
                query.owner_values.update(filter(None, map(self._owner_of, result.rows)))
        return ReadResult(
            [row for result in results for row in result.rows],
            [obj for result in results for obj in result.objects],
            next(
                (each.doubt for each in results if each.doubt),
                Doubt.UNCOMMITTED if self._uncommitted else None,
            ),
        )

    def _find_selected(self, copy: Copy, query: SubjectQuery) -> ReadResult:
        """Read the selected memories from one Copy.

        Only the first Copy's ids are memory ids. A row in another Copy may be a copy of any memory.
        """
        if not query.subject:
            return ReadResult(doubt=Doubt.NOT_BY_ID)
        whole, ids = self._find(copy, query), query.ids("memory")
        if copy is not self.adapter.copies[0]:
            return ReadResult(doubt=whole.doubt or (Doubt.NOT_BY_ID if whole.rows else None))
        rows = {ObjectId("memory", key): row for row in whole.rows if (key := str(id_of(row))) in ids}
        doubt = whole.doubt or (Doubt.NOT_BY_ID if len(whole.objects) < len(whole.rows) else None)
        for memory in {ObjectId("memory", key) for key in ids} - rows.keys():
            found = self.get_object(memory) if self.gets_by_id else None
            if found and _is_selected(found, memory, query):
                rows[memory] = found.row
            elif memory in query.may_be_anothers & query.live:
                cannot_ask = not (self.gets_by_id or self.rows_expire or memory in query.shown)
                if cannot_ask or (found and found.subject is None):
                    doubt = doubt or Doubt.NOT_LISTED
        query.shown.update(rows)
        return ReadResult(list(rows.values()), list(rows), doubt)

    def _read(self, copy: Copy, subject: object) -> ReadResult:
        result = read_listing(self.resolve(copy.find(self.client, subject)))
        if copy is self.adapter.copies[0]:
            self._id_types |= {type(id_of(row)) for row in result.rows}
        return result

    def _read_form(self, copy: Copy, form: object) -> ReadResult:
        """Read under one form of an id, without the rows of others that a misread form brings."""
        result = self._read(copy, form)
        if self._filters_by(form, result):
            return result
        owners = [self._owner_of(row) for row in result.rows]
        own = read_listing(
            [row for row, owner in zip(result.rows, owners, strict=True) if owner == str(form)]
        )
        return replace(own, doubt=Doubt.AMBIGUOUS_ID if None in owners else result.doubt)

    def _filters_by(self, form: object, result: ReadResult) -> bool:
        """Whether a listing shows that the store takes this form for one person's id.

        Quietus makes up every form but the text, and many clients take the number 0 for no filter at all.
        """
        if isinstance(form, str):
            return True
        owners = set(map(self._owner_of, result.rows))
        return owners <= ({str(form), None} if form else {str(form)})

    def _change(self, change: Callable[[Any, Any], Any], query: SubjectQuery) -> None:
        """Apply a delete or a purge to each form of the id. The read-back finds any form that fails."""
        forms = self._forms_of(query.subject)
        try:
            for_each_form(lambda form: self.resolve(change(self.client, form)), list(filter(None, forms)))
        except Exception as error:
            if 0 not in forms or not may_be_wrong_type(error):
                raise
        if 0 in forms:
            self._change_under_zero(change)
        self._note_transactions(query)

    def _note_transactions(self, query: SubjectQuery) -> None:
        if query.had_rows:
            self._uncommitted = open_transactions(self.client)

    def _forms_of(self, subject: str) -> list[object]:
        """Return the forms of an id that the client may know. A guess can abort its transaction."""
        forms, types = id_forms(subject), {self.adapter.subject_type, *self._subject_types}
        return [each for each in forms if not self.adapter.subject_type or type(each) in types] or forms[:1]

    def _change_under_zero(self, change: Callable[[Any, Any], Any]) -> None:
        """Remove what is left under the number 0. A delete may take that for no filter, so it comes last."""
        with suppress(Exception):
            results = [self._read(copy, 0) for copy in self.adapter.copies]
            if not any(each.rows for each in results) or not all(self._filters_by(0, e) for e in results):
                return
            memories, delete_one = results[0], self.adapter.delete_memory
            if delete_one and memories.rows and len(memories.objects) == len(memories.rows):
                for row in memories.rows:
                    self.resolve(delete_one(self.client, id_of(row)))
            elif all(self._subject_of(row) == 0 for each in results for row in each.rows):
                self.resolve(change(self.client, 0))


def _is_selected(found: FetchedRow, memory: ObjectId, query: SubjectQuery) -> bool:
    """Whether a fetched row is the selected memory, and not another's that has been given its id."""
    return memory not in query.may_be_anothers or found.subject == query.subject


def _require_subject_argument(client: Any, adapter: Adapter) -> None:
    """Refuse a misspelt `subject`, under which no write would name anyone, and no fence would stop one."""
    writes = [getattr(client, name, None) for name, effect in adapter.calls.items() if effect == Effect.WRITE]
    methods = list(filter(callable, writes))
    if (
        isinstance(adapter.subject, str)
        and methods
        and not any(may_take(each, adapter.subject) for each in methods)
    ):
        raise UnsupportedStore(
            f"no write of this client has an argument named {adapter.subject!r}. In its Adapter, set "
            "`subject` to the argument that names the person, or to a function that finds the id"
        )


def _is_only(subject: object, value: object, found: object) -> bool:
    """Whether an argument gives the subject and nothing else: as itself, or nested alone."""
    while isinstance(value, Mapping | tuple | list) and len(value) == 1 and value is not subject:
        [value] = value.values() if isinstance(value, Mapping) else value
    return found is not None and value is subject


def _each(ids: object) -> list[object]:
    """Return the ids in an argument that holds none, one or several."""
    several = ids if isinstance(ids, list | tuple | set | frozenset) else [ids]
    return [each for each in several if each is not None]


def _says_none_deleted(answer: object) -> bool:
    """Whether a delete's answer is false or zero, bare or as the one value of a mapping."""
    if isinstance(answer, Mapping) and len(answer) == 1:
        [answer] = answer.values()
    return isinstance(answer, int) and not answer
