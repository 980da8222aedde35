"""The pages for the requests other than access and the erasure of a whole person.

- `person`: what can be done for one person, and who read their data.
- `restrictions`: restricting and lifting.
- `memories`: finding a person's memories, correcting one, and erasing some.
- `reviews`: mentions in other people's memories, and memories inferred from a group chat.
- `approvals`: what waits for a second person, of any kind.
- `topic`: the person or the request that each of these pages is about.
"""

from . import approvals, memories, person, restrictions, reviews

PAGES = (person.pages, restrictions.pages, memories.pages, reviews.pages, approvals.pages)
