"""What the pages for the person share: who issues them, their frame, and their way of writing a date."""

from dataclasses import dataclass
from datetime import date
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING, Any

from ..validation import require_text
from .coverage import explained, kind_of_data, sealing_in_words, why_unconfirmed

if TYPE_CHECKING:
    from jinja2 import Environment

_MONTHS = "January February March April May June July August September October November December"


@dataclass(frozen=True)
class Issuer:
    """The organisation that answers the person, and how they can reach it."""

    name: str
    contact: str | None = None

    def __post_init__(self) -> None:
        require_text("the issuer's name", self.name)
        if self.contact is not None:
            require_text("the issuer's contact", self.contact)


def render(template: str, **values: Any) -> str:
    """Return one HTML page, with no script and no outside asset. `template` is a path within governance."""
    page = _templates().get_template(template).render(**values)
    return page.encode(errors="backslashreplace").decode()


def spelt_out(moment: str) -> str:
    """Return one of the log's dates or times in a form that no country misreads."""
    day = date.fromisoformat(moment[:10])
    text = f"{day.day} {_MONTHS.split()[day.month - 1]} {day.year}"
    return f"{text}, {moment[11:16]} UTC" if moment[10:] else text


@cache
def _templates() -> "Environment":
    import jinja2  # Here, or every command would wait for it to load.

    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(lambda name: (files("quietus.governance") / name).read_text("utf-8")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    for each in explained, kind_of_data, sealing_in_words, spelt_out, why_unconfirmed:
        environment.filters[each.__name__] = each
    return environment
