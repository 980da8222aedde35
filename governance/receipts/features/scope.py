"""The block `scope`: the receipt is about a session, an agent, an app or an organisation, and no person."""

from collections.abc import Mapping
from typing import Any

from ...log.reports import Verdict
from .wording import Wording

_NOUNS = {
    "run_id": "session",
    "agent_id": "agent",
    "app_id": "app",
    "thread_id": "conversation",
    "graph_id": "graph",
}


def wording(block: Mapping[str, Any], verdict: Verdict) -> Wording:
    field = block["field"]
    what = f"one {_NOUNS[field]}" if field in _NOUNS else f"one value of “{field}”"
    return Wording(
        "What this page is about",
        [
            f"This page is about all that was filed under {what}, whoever's it was. It is not about the "
            "erasure of a person: the people concerned keep their other data, and more may be added."
        ],
        [("Filed under", field), ("People concerned", block["people"])],
    )
