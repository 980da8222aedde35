"""Refusing a library whose private parts are not as Quietus expects.

No version number promises a private attribute, and setting one that has gone fails silently. So each is
checked when Quietus starts to rely on it, and the libraries need no upper bound.
"""

from importlib import metadata
from operator import attrgetter

from .store import UnsupportedStore


def require_attributes(library: str, holder: object, *names: str, to: str) -> None:
    """Raise `UnsupportedStore` unless `holder` has each dotted name. `to` is what Quietus does with them."""
    for name in names:
        try:
            attrgetter(name)(holder)
        except AttributeError:
            owner = getattr(holder, "__name__", type(holder).__name__)
            raise unsupported(library, f"has no `{owner}.{name}`, which Quietus needs to {to}") from None


def unsupported(library: str, fault: str) -> UnsupportedStore:
    version = metadata.version(library)
    return UnsupportedStore(f"{library} {version} {fault}. Upgrade Quietus, or install '{library}<{version}'")
