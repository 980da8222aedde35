"""Asking the Mem0 Platform for a list, or for objects by their ids.

A list is read by page number, because following a `next` URL could send the API key anywhere. A list that
is shorter than its own count changed while it was read, and proves nothing.
"""

import itertools
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import httpx

from ...http.api import Api, ListShifted, StrangeAnswer, require_time, rows

Row = dict[str, Any]

_PAGE = 200
AT_ONCE = 8


class Page(NamedTuple):
    rows: list[Row]
    total: int
    """The length of the whole list."""
    has_next: bool


def page(
    api: Api, line: str, number: int, body: Any = None, deadline: float | None = None, size: str = "page_size"
) -> Page:
    """Fetch one page of a list. `size` names the parameter for the page's size, which Mem0 may ignore."""
    require_time(deadline)
    answer = api(line, query={"page": number, size: _PAGE}, body=body, deadline=deadline)
    found = objects(answer, "results")
    if not isinstance(answer, dict) or not isinstance(answer.get("count"), int) or "next" not in answer:
        raise StrangeAnswer(answer)
    if not found and number == 1 and (answer["next"] or answer["count"]):
        raise StrangeAnswer(answer)
    return Page(found, answer["count"], bool(answer["next"]))


def whole_list(page_at: Callable[[int], Page], *, steady: bool = False) -> Iterator[Row]:
    """Yield each row of a list once. With `steady`, raise if its length changes meanwhile."""
    seen: set[str] = set()
    counted = None
    for number in itertools.count(1):
        found, total, has_next = page_at(number)
        counted = total if counted is None else counted
        if steady and total != counted:
            raise ListShifted
        for row in found:
            if str(row["id"]) not in seen:
                seen.add(str(row["id"]))
                yield row
        if not has_next or not found:
            if has_next or len(seen) < counted:
                raise ListShifted
            return


def objects(answer: Any, key: str | None = None) -> list[Row]:
    found = rows(answer, key)
    if not all(isinstance(row, dict) and "id" in row for row in found):
        raise StrangeAnswer(answer)
    return found


def ask(
    api: Api,
    line: str,
    *ids: str,
    query: Mapping[str, Any] | None = None,
    body: Any = None,
    deadline: float | None,
) -> Any:
    """Return the JSON answer to a request, or None for a 404. An empty success raises."""
    require_time(deadline)
    try:
        answer = api(line, *ids, query=query, body=body, deadline=deadline)
    except httpx.HTTPStatusError as error:
        if error.response.status_code == 404:
            return None
        raise
    if answer is None:
        raise StrangeAnswer(answer)
    return answer


def ask_each(
    api: Api,
    line: str,
    ids: Collection[str],
    deadline: float | None,
    query: Mapping[str, Any] | None = None,
    empty: list[str] | None = None,
) -> list[Any]:
    """Send one request for each id, several at a time, and return the answers but a 404 or an empty list.

    The ids in `empty` are not asked about, and each id with no such answer is added to it at once.
    """

    def ask_about(share: list[str]) -> list[Any]:
        answers = []
        for each in share:
            if (answer := ask(api, line, each, query=query, deadline=deadline)) not in (None, []):
                answers.append(answer)
            elif empty is not None:
                empty.append(each)
        return answers

    ordered = sorted(set(ids).difference(empty or ()))
    shares = [ordered[first::AT_ONCE] for first in range(min(AT_ONCE, len(ordered)))]
    with ThreadPoolExecutor(AT_ONCE) as pool:
        try:
            batches = pool.map(ask_about, shares)
        except RuntimeError:  # Python starts no pool while it exits, and a receipt may be filed then.
            batches = map(ask_about, shares)
        return [answer for batch in batches for answer in batch]
