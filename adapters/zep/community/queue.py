"""Probing the graph service's queue, which holds every user's messages and outlasts any delete.

A probe is a message in a session that has no user. Only a fact can show that it has landed, so it states
several plain ones. The service saves a message's episode, nodes and facts in one transaction.
"""

from functools import partial

from ...http.api import Api
from ...queue import Queue
from . import reads as read

_TEXT = "Ada Quill works at Harbor Bakery. Ada Quill lives in Tarnwick. Ada Quill owns a cat named Pepper."


def queue_of(api: Api, patience: float) -> Queue:
    return Queue(partial(_send, api), partial(_has_landed, api), partial(_remove, api), patience)


def _send(api: Api, name: str, deadline: float) -> None:
    message = {"role": "Ada Quill", "role_type": "user", "content": _TEXT}
    api("POST /api/v2/sessions/{}/memory", name, body={"messages": [message]}, deadline=deadline)


def _has_landed(api: Api, name: str, deadline: float) -> bool:
    return bool(read.search(api, f"{name} {_TEXT}", [name], deadline))


def _remove(api: Api, name: str) -> None:
    response = api.response("DELETE /api/v2/sessions/{}/memory", name)
    if response.status_code != 404:
        response.raise_for_status()
        return
    # Someone has deleted the session, perhaps before its message landed. A user's delete empties any group.
    api("POST /api/v2/users", body={"user_id": name}, absent=[400])
    api("DELETE /api/v2/users/{}", name, absent=[404])
