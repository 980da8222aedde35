"""Tracers patch a client's methods at any time, and may undo that."""

import functools
from contextlib import contextmanager

import pytest
import wrapt
from mem0 import Memory

from kit.mem0 import open_mem0
from quietus.wrap import SubjectForgottenError, governor, install, wrap

CALLS = {
    "add": lambda memory: memory.add("tea", user_id="u1", infer=False),
    "search": lambda memory: memory.search("tea", filters={"user_id": "u1"}),
}


def by_wrapt(original, seen):
    def trace(wrapped, instance, args, kwargs):
        seen.append(1)
        return wrapped(*args, **kwargs)

    return wrapt.FunctionWrapper(original, trace)


def by_function(original, seen):
    @functools.wraps(original)
    def trace(*args, **kwargs):
        seen.append(1)
        return original(*args, **kwargs)

    return trace


@contextmanager
def patched(target, name, tracer, undo="set"):
    original, seen = getattr(target, name), []
    setattr(target, name, tracer(original, seen))
    try:
        yield seen
    finally:
        setattr(target, name, original) if undo == "set" else delattr(target, name)


def writes(memory):
    return sum(entry["type"] == "write" for entry in governor(memory).ledger.entries())


@pytest.mark.parametrize("door", ["wrap", "install"])
def test_a_patch_sees_each_call_until_it_is_undone_and_each_write_is_recorded_once(tmp_path, door):
    if door == "wrap":
        memory = wrap(bare := open_mem0(tmp_path))
        targets = [(Memory, "set"), (memory, "set"), (memory, "del"), (bare, "del")]
    else:
        with install():
            memory = open_mem0(tmp_path)
        targets = [(Memory, "set"), (memory, "set"), (memory, "del")]
    for name, call in CALLS.items():
        call(memory)
        for target, undo in targets:
            for tracer in (by_wrapt, by_function):
                before = writes(memory)
                with patched(target, name, tracer, undo) as outer:
                    call(memory)
                    with patched(target, name, tracer) as inner:
                        call(memory)
                    call(memory)
                call(memory)
                case = name, type(target), undo, tracer
                assert (len(outer), len(inner)) == (3, 1), case
                assert writes(memory) - before == (4 if name == "add" else 0), case
        with patched(Memory, name, by_wrapt) as seen:  # No undone patch is left on the instance.
            call(memory)
        assert seen == [1]


def test_a_patched_add_is_still_fenced(tmp_path):
    memory = wrap(open_mem0(tmp_path))
    CALLS["add"](memory)
    for target in (Memory, memory):
        with patched(target, "add", by_wrapt):
            assert memory.forget("u1").verdict == "verified"
            with pytest.raises(SubjectForgottenError):
                CALLS["add"](memory)


def test_a_patch_of_a_subclass_s_own_method_is_called(tmp_path):
    class Notes(Memory):
        def note(self):
            return CALLS["add"](self)

    bare = open_mem0(tmp_path)
    bare.__class__ = Notes
    memory = wrap(bare)
    memory.note()
    once = writes(memory)
    with patched(Notes, "note", by_wrapt) as seen:
        memory.note()
    assert (seen, writes(memory)) == ([1], 2 * once)
