"""An access export: `reading` the stores for one, its `document`, and its `contents` in words for a page."""

from .document import Export as Export
from .reading import export as export
from .reading import read_export as read_export
