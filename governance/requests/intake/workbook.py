"""Reading the cells of an xlsx file, at a cost that follows from the file's size.

openpyxl's `iter_rows` fills in every missing row and cell, so this takes them from the parser beneath it.
And openpyxl reads the archive only through `_Archive`, whatever the file calls its parts.
"""

import io
import re
import zipfile
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import IO, Any

from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.reader.excel import ExcelReader
from openpyxl.worksheet._reader import WorkSheetParser

from ...errors import InvalidInputError
from ..desk import MAX_ROWS
from .cells import Cell, from_sheet
from .limits import BEYOND, HEADER_WITHIN, MAX_BYTES, MAX_COLUMNS, MAX_LINES, Budget, too_many_rows

_MAX_UNZIPPED = 4 * MAX_BYTES
_MAX_RATIO = 100
_ALWAYS_UNZIPPED = 2_000_000
_READINGS = 5
"""A sheet is read for its dimensions and for its rows, as written and as computed, and for its header."""
_MAX_SHEETS = 250
_TOP_CELLS = 500_000
"""Of the cells, in all sheets, that are tried as headings."""
_MAX_ITEMS = 2_000_000
"""Of a sheet's rows, or of the shared strings."""
_MAX_TAGS = 500_000
"""In what is held in memory whole: one row, one shared string, or a part such as the styles."""
_CHUNK = 65_536
_ITEM = re.compile(rb"<(?:\w{1,20}:)?(?:row|si)[\s/>]")


class Workbook:
    def __init__(self, data: bytes) -> None:
        self._archive, self._budget = _Archive(data), Budget(_TOP_CELLS)
        self._archive.check_size()
        reader = ExcelReader(io.BytesIO(data), read_only=True, keep_links=False)
        reader.archive = self._archive
        try:
            reader.read()
        except ValueError as error:  # openpyxl puts its own in the place of a refusal of ours.
            raise error.__cause__ if isinstance(error.__cause__, InvalidInputError) else error from None
        self._book: Any = reader.wb
        self.titles: list[str] = [sheet.title for sheet in self._book.worksheets]
        if len(self.titles) > _MAX_SHEETS:
            raise InvalidInputError(f"a workbook has at most {_MAX_SHEETS} sheets: save the list on its own")

    def close(self) -> None:
        self._archive.close()

    def top(self, title: str) -> list[tuple[int, list[Cell]]]:
        """Return the rows in which a header may be."""
        return list(self._rows(title, 0, HEADER_WITHIN, MAX_COLUMNS + 1, self._budget))

    def rows(self, title: str, after: int, width: int) -> Iterator[tuple[int, list[Cell]]]:
        """Yield the first `width` cells of each row below the line `after` that has any."""
        return self._rows(title, after, None, width, Budget())

    def _rows(
        self, title: str, after: int, last: int | None, width: int, budget: Budget
    ) -> Iterator[tuple[int, list[Cell]]]:
        """A formula's saved result comes from a second reading, which goes no further than it must."""
        sheet = self._book[title]
        with closing(self._parse(sheet, False)) as written, closing(self._parse(sheet, True)) as computed:
            for number, line, found in written:
                if last and line > last:
                    return
                if line > MAX_LINES:
                    raise too_many_rows()
                filled = {at: each for at, each in enumerate(found) if each["value"] is not None}
                if line <= after or not filled:
                    continue
                results = found
                if any(each["data_type"] == "f" for each in filled.values()):
                    results = next(row for at, _, row in computed if at == number)
                cells: dict[int, Cell] = {}
                for at, each in filled.items():
                    if each["column"] > MAX_COLUMNS and width > MAX_COLUMNS:
                        cells[MAX_COLUMNS] = BEYOND
                    elif each["column"] <= width:
                        if isinstance(value := results[at]["value"], str):
                            budget.spend(0, len(value))
                        cell = ReadOnlyCell(sheet, **results[at])
                        cells[each["column"] - 1] = from_sheet(cell, formula=each["data_type"] == "f")
                budget.spend(end := max(cells, default=-1) + 1)
                yield line, [cells.get(at, "") for at in range(end)]

    def _parse(self, sheet: Any, results: bool) -> Generator[tuple[int, int, list[Any]], None, None]:
        """Yield the position, the line and the cells of each row that the file has."""
        book = self._book
        with sheet._get_source() as source:
            parser: Any = WorkSheetParser(
                source,
                sheet._shared_strings,
                data_only=results,
                epoch=book.epoch,
                date_formats=book._date_formats,
                timedelta_formats=book._timedelta_formats,
            )
            for number, (line, cells) in enumerate(parser.parse()):
                parser.row_dimensions.clear()
                yield number, line, cells


class _Archive(zipfile.ZipFile):
    def __init__(self, data: bytes) -> None:
        super().__init__(io.BytesIO(data))
        self._allowed = max(_ALWAYS_UNZIPPED, _MAX_RATIO * len(data))
        self._unzipped = sum(part.file_size for part in self.infolist())
        self._left = _READINGS * self._unzipped + _ALWAYS_UNZIPPED

    def check_size(self) -> None:
        """Refuse a workbook that is too large, before the slow parsing of its XML."""
        if self._unzipped > _MAX_UNZIPPED:
            raise InvalidInputError(f"an xlsx file unzips to at most {_MAX_UNZIPPED // 10**6} MB: split it")
        if self._unzipped > self._allowed:
            raise _unlike_a_list(f"unzips to over {_MAX_RATIO} times its size")
        for name in self.namelist():
            if name.startswith("xl/worksheets/") and self._filled_rows(name) > MAX_ROWS + HEADER_WITHIN:
                raise too_many_rows()

    def open(self, name: Any, *args: Any, **kwargs: Any) -> Any:
        return _Part(super().open(name, *args, **kwargs), self)

    def spend(self, size: int) -> None:
        self._left -= size
        if self._left < 0:
            raise _unlike_a_list("uses one part many times over")

    def _filled_rows(self, name: str) -> int:
        """Return about how many rows have a value. One that spans two chunks may be missed."""
        count = 0
        with super().open(name) as part:
            while chunk := part.read(16 * _CHUNK):
                count += sum(b"</v>" in row or b"</is>" in row for row in chunk.split(b"</row>")[:-1])
        return count


class _Part(io.RawIOBase):
    """A part of the archive, which refuses to give more XML than is safe to parse."""

    def __init__(self, source: IO[bytes], archive: _Archive) -> None:
        self._source, self._archive = source, archive
        self._items = self._tags = 0

    def read(self, size: int = -1) -> bytes:
        if size < 0:  # All of it will be in memory at once, whatever its tags are called.
            whole = b"".join(iter(lambda: self.read(_CHUNK), b""))
            self._require_few(whole.count(b"<"))
            return whole
        chunk = self._source.read(size)
        self._archive.spend(len(chunk))
        items = len(_ITEM.findall(chunk))
        self._items, self._tags = self._items + items, (0 if items else self._tags) + chunk.count(b"<")
        self._require_few(self._tags)
        return chunk

    def close(self) -> None:
        self._source.close()
        super().close()

    def _require_few(self, tags: int) -> None:
        if tags > _MAX_TAGS or self._items > _MAX_ITEMS:
            raise _unlike_a_list("has too many cells, strings or styles")


def _unlike_a_list(why: str) -> InvalidInputError:
    return InvalidInputError(f"this xlsx file {why}: copy the list into a new one, or save it as CSV UTF-8")
