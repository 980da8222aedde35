"""Following a listing's cursors to its last page."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ...http.api import ListShifted
from .session import Row


class Page(NamedTuple):
    rows: list[Row]
    cursor: Any = None
    """The next page's, if there is one."""


def pages(fetch: Callable[[Row], Page], cursor: Any = None) -> Iterator[Page]:
    """Yield a listing's pages. `fetch` takes the parameters that select one."""
    cursors = set()
    while True:
        yield (page := fetch({"cursor": cursor} if cursor else {}))
        if not (cursor := page.cursor):
            return
        if cursor in cursors:
            raise ListShifted
        cursors.add(cursor)


def every_row(fetch: Callable[[Row], Page]) -> Iterator[Row]:
    return (row for page in pages(fetch) for row in page.rows)
