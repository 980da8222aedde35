"""The bytes of a SQLite file that are outside its rows, which is where a deleted row can remain.

A page of a table or an index keeps them in the gap before its cells and in its free blocks. A free page is
taken whole, and so is the last page of a long row, which may not fill it.
See https://www.sqlite.org/fileformat2.html.
"""

import os
import struct
from collections.abc import Iterator

_FILE_HEADER = 100
_PAGE_HEADERS = {2: 12, 5: 12, 10: 8, 13: 8}
"""By the first byte of a table's or an index's page: the length of its header."""
_MOST_PAGES = 1 << 24  # Beyond this, the page of a long row can begin with one of those bytes.
_BLOCK = 1 << 18
_NO_NEXT_PAGE = bytes(4)
_ZEROS = bytes(1 << 16)
_page_header = struct.Struct(">BHHH").unpack_from
_free_block = struct.Struct(">HH").unpack_from


class UnusualFileError(Exception):
    """The file's layout is not one that is read here, so all of its bytes must be searched."""


class SpareBytes:
    """One reading of a file with no write-ahead log. The caller holds a lock on it."""

    def __init__(self, handle: int) -> None:
        self._handle, self.size = handle, os.fstat(handle).st_size
        self.unzeroed = False
        """Whether the reading has met freed bytes that a delete without `secure_delete` left as they were."""

    def __iter__(self) -> Iterator[bytes]:
        """Yield the spare bytes that are not all zero, a block of pages at a time."""
        try:
            yield from self._read()
        except struct.error as error:
            raise UnusualFileError from error

    def _read(self) -> Iterator[bytes]:
        header = os.pread(self._handle, _FILE_HEADER, 0)
        size, version, _, reserved = struct.unpack_from(">HBBB", header, 16)
        pages, trunk = struct.unpack_from(">II", header, 28)
        size = 1 << 16 if size == 1 else size
        if version != 1 or reserved or pages >= _MOST_PAGES or pages * size != self.size:
            raise UnusualFileError
        free = self._free_pages(trunk, size)
        for offset in range(0, self.size, _BLOCK):
            block, found = os.pread(self._handle, _BLOCK, offset), []
            for page in range(0, len(block), size):
                at = page if offset or page else _FILE_HEADER
                kind, freed, cells, content = _page_header(block, at)
                if offset + page in free:
                    spare = block[page + free[offset + page] : page + size]
                    self.unzeroed |= not _ZEROS.startswith(spare)
                elif kind in _PAGE_HEADERS:
                    spare = block[at + _PAGE_HEADERS[kind] + 2 * cells : page + (content or size)]
                    while freed:
                        following, length = _free_block(block, page + freed)
                        if 0 < following <= freed:
                            raise UnusualFileError
                        if not _ZEROS.startswith(left := block[page + freed + 4 : page + freed + length]):
                            found.append(left)
                            self.unzeroed = True
                        freed = following
                elif block.startswith(_NO_NEXT_PAGE, page):
                    spare = block[page : page + size]
                else:
                    continue  # A long row fills it.
                if not _ZEROS.startswith(spare):
                    found.append(spare)
            yield b"\0".join(found)

    def _free_pages(self, trunk: int, size: int) -> dict[int, int]:
        """Return each free page's offset, and how many of its first bytes may be a list of free pages."""
        free: dict[int, int] = {}
        while trunk:
            if (offset := (trunk - 1) * size) in free:
                raise UnusualFileError
            page = os.pread(self._handle, size, offset)
            trunk, count = struct.unpack_from(">II", page)
            free.update(((leaf - 1) * size, 0) for leaf in struct.unpack_from(f">{count}I", page, 8))
            # A list that has shrunk leaves page numbers behind, which begin with a zero, as text does not.
            words = page[8 + 4 * count :: 4]
            free[offset] = 8 + 4 * (count + len(words) - len(words.lstrip(b"\0")))
        return free
