"""CSV and its relatives. DuckDB recognises the dialect and splits the cells, which are made numbers here."""

import glob
import logging
import os
import re
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from decimal import Decimal
from functools import cache, reduce
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distkern.arrays import Array
from distkern.data.files.finding import File
from distkern.data.files.headers import Rows, find_decimal_mark, find_heading, numeric_columns
from distkern.data.files.numerals import is_numeral, marks_for, parse, without_blanks
from distkern.data.files.plain import NotPlainError, plain_rows
from distkern.data.files.table import BATCH_CELLS, Layout, Table
from distkern.data.files.writing import UNGUARD
from distkern.data.points import LARGEST_EXACT_INTEGER
from distkern.data.remote import is_url, redacted

logger = logging.getLogger("distkern")

# The layout is recognised from about this many cells, but at least this many rows.
_SAMPLE_CELLS, _SAMPLE_ROWS = 20_000, 100
# DuckDB never fetches an extension or spills to the current folder.
_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "temp_directory": "",
    "threads": 1,
    "enable_external_file_cache": False,
}
# Four times the longest line that DuckDB takes. Its default is read whole even for a sample, and misses the caches.
_BUFFER = f"buffer_size={2**23}"
# Nothing is skipped, and an apostrophe or a # is ordinary text: each guess would lose rows when it is wrong.
_READING = (
    "header=false, skip=0, comment='', quote='\"', escape='\"', null_padding=true, "
    "allow_quoted_nulls=false, hive_partitioning=false, encoding=$encoding, $mode, " + _BUFFER
)
# Left to detect CRLF, the lenient parser skips the character after a lone CR. Told of LF, it takes all three line ends.
_LENIENT = r"strict_mode=false, new_line='\n'"
_SNIFF = (
    "select Delimiter, len(Columns) "
    f"from sniff_csv($path, {_READING}, parallel=false, all_varchar=true, sample_size=2048)"
)
_LINES = (
    "from read_csv($path, auto_detect=false, header=false, delim=chr(31), quote='', escape='', encoding=$encoding, "
    f"$mode, hive_partitioning=false, {_BUFFER}, columns={{'line': 'VARCHAR'}})"
)
_FAULTS = (duckdb.Error, OSError, pa.ArrowException)
_DELIMITERS = ",;\t| "
_GLUED = re.compile(r"\d[,;\t|]|[,;\t|] ?[-\d]")
_TOTAL = re.compile(r"\W*(grand )?(total\w*|sum|summe|gesamt\w*|somme|suma|totaal)\W*", re.IGNORECASE)
# A column with a smaller share of whole numbers is a column of codes, and otherwise its text is a bad cell.
_NUMBER_SHARE = 0.9


@cache
def _shared_database(process: int) -> Any:
    """Starting one takes longer than reading a small file. A forked child starts its own."""
    return duckdb.connect(config=_SETTINGS)


def _one_or_two(where: str, line: str) -> ValueError:
    return ValueError(
        f"Rows of {where} such as {line!r} could be one number or several. "
        'Pass decimal="," (--decimal ,) for one, or decimal="." for several.'
    )


class TextTable(Table):
    def __init__(self, file: File, layout: Layout) -> None:
        self.file, self._encoding, self._strict = file, layout.encoding or "utf-8", True
        self._serial = self._warned = False
        with self._database() as database:
            try:
                rows = self._recognise(database, layout.decimal)
            except _FAULTS:  # Mixed line ends need the lenient parser.
                self._strict = False
                self._check_quotes(database)
                rows = self._recognise(database, layout.decimal)
            if self._delimiter == "," and self._one_column_of_commas(rows, layout.decimal):
                rows = self._sample(database, ";")
        heading = find_heading(rows, file.name, layout.header)
        self.names = heading.names and tuple(re.sub(UNGUARD, r"\1", name) for name in heading.names)
        self._skipped, data = heading.skipped, rows[heading.skipped :]
        if self._skipped > bool(self.names):
            logger.warning("%s: the data starts after %d rows of titles and names.", file.name, self._skipped)
        self._describe(data, layout.decimal)
        self._plain = self._mark == "." and self._encoding == "utf-8" and self._skipped <= self._starts_at_once
        self._row_bytes = np.mean([len(",".join(row)) + 1 for row in rows])

    def expected_rows(self) -> int:
        return int(self.file.files.size(self.file.path) / self._row_bytes)

    def _describe(self, data: Rows, decimal: str | None) -> None:
        filled = [i for i in range(self._used) if any(row[i] for row in data)]
        self.width = 1 + max([i for i, name in enumerate(self.names) if name] if self.names else filled, default=0)
        self.names = self.names and self.names[: self.width]
        # A column without a name among named ones is an index, or a margin.
        self._columns = [i for i in range(self.width) if (self.names[i] if self.names else i in filled)]
        numeric = numeric_columns(data) if data else self._columns
        self.numeric = [column for column in self._columns if column in numeric]
        cells = [row[column] for row in data for column in self.numeric]
        self._mark = decimal or find_decimal_mark(cells, self._delimiter, self.file.name)

    @contextmanager
    def _database(self) -> Iterator[Any]:
        try:
            # A file system, with its credentials, is registered with a whole database.
            remote = is_url(self.file.name)
            with duckdb.connect(config=_SETTINGS) if remote else _shared_database(os.getpid()).cursor() as database:
                database.execute("set enable_progress_bar = false")  # It would be printed among the results.
                if remote:
                    database.register_filesystem(self.file.files)
                yield database
        except _FAULTS as error:
            cause = redacted(error).partition("Possible")[0].partition("The search space")[0]
            advice = "Check its quotes, and that no row has more cells than the header."
            if "encod" in cause:
                advice = 'Save it as UTF-8, or pass encoding="latin-1" or "utf-16" (--encoding).'
            raise ValueError(f"Cannot read {self.file.name} as CSV: {' '.join(cause.split())[:300]} {advice}") from None

    def _query(self, database: Any, query: str, **more: Any) -> Any:
        path = (
            self.file.files.unstrip_protocol(self.file.path) if is_url(self.file.name) else glob.escape(self.file.path)
        )
        query = query.replace("$mode", "strict_mode=true" if self._strict else _LENIENT)
        return database.sql(query, params={"path": path, "encoding": self._encoding, **more})

    def _recognise(self, database: Any, decimal: str | None) -> Rows:
        """DuckDB's delimiter, unless a title or decimal commas misled it: the data lacks it, or cells stay stuck."""
        first = [line or "" for (line,) in self._query(database, f"{_LINES} limit {_SAMPLE_ROWS}").fetchall()]
        lines = [line.strip(" ") for line in first if line.strip()]
        self._starts_at_once = any(map(str.isalnum, "".join(first[:1])))
        body = lines[len(lines) // 2 :]
        self._counts = {mark: max((line.count(mark) for line in lines), default=0) for mark in _DELIMITERS}
        common = [mark for mark in _DELIMITERS if body and 2 * sum(mark in line for line in body) >= len(body)]
        with suppress(duckdb.InvalidInputException):
            ((sniffed, cells),) = self._query(database, _SNIFF).fetchall()
            self._counts[sniffed] = max(self._counts.get(sniffed, 0), cells - 1)
            if sniffed in common or (cells > 1 and any('"' in line for line in lines)):
                common.insert(0, sniffed)
        if common == [" "] and all(map(marks_for, body)) and decimal is None:
            raise _one_or_two(self.file.name, body[0])
        if common == [" "] and decimal != "," and all(marks_for(cell) for line in body for cell in line.split(" ")):
            return self._sample(database, " ")
        best, *others = dict.fromkeys(mark for mark in common if mark != " ") or [";"]
        if others and (glued := self._glued_by(database, best)) > 0.25:
            for other in others:
                if (left := self._glued_by(database, other)) < glued / 2:
                    best, glued = other, left
        return self._sample(database, best)

    def _glued_by(self, database: Any, delimiter: str) -> float:
        """How many cells in a row look like several, as happens with a title or with decimal commas."""
        try:
            rows = self._sample(database, delimiter)
        except _FAULTS:
            return np.inf
        rows = rows[len(rows) // 2 :]
        return sum(bool(_GLUED.search(cell)) and not marks_for(cell) for row in rows for cell in row) / len(rows)

    def _sample(self, database: Any, delimiter: str) -> Rows:
        """The first rows that are not empty, split at this delimiter, which becomes the table's."""
        self._delimiter, self._cells = delimiter, self._counts[delimiter] + 1
        for batch in self._read(database, min(2000, max(_SAMPLE_ROWS, _SAMPLE_CELLS // self._cells))):
            rows = zip(*(cells.to_pylist() for cells in batch.columns), strict=True)
            trimmed = [[(cell or "").strip() for cell in row] for row in rows]
            if kept := [row for row in trimmed if any(row)]:
                self._used = 1 + max(max(i for i, cell in enumerate(row) if cell) for row in kept)
                return [row[: self._used] for row in kept]
        raise ValueError(f"{self.file.name} is empty.")

    def _one_column_of_commas(self, rows: Rows, decimal: str | None) -> bool:
        """Whether rows such as 1,5 are one number each. A header of two names, or any other cell, rules that out."""
        data = [row for row in rows if is_numeral(row[0]) or row[-1]] if self._used == 2 else []
        if not data or not all(re.fullmatch(r"-?\d+([. \xa0]\d{3})*,(\d+([eE][+-]?\d+)?)?", ",".join(r)) for r in data):
            return False
        if decimal is not None:
            return decimal == ","
        titled = len(data) < len(rows)
        telling = any(re.match(r"-0,|.*,0\d", ",".join(row)) or (titled and not row[1]) for row in data)
        if titled != telling:
            raise _one_or_two(self.file.name, ",".join(data[0]))
        return telling

    def _read(self, database: Any, rows: int) -> Iterator[Any]:
        """Batches of text, with a spare column that shows rows that are too long."""
        columns, done = {f"c{i}": "VARCHAR" for i in range(self._cells + 1)}, 0
        while True:
            options = f"{_READING}, auto_detect=false, delim=$delimiter, columns=$columns, parallel={not self._serial}"
            query = f"from read_csv($path, {options}) offset {done}"
            try:
                for batch in self._query(database, query, delimiter=self._delimiter, columns=columns).to_arrow_reader(
                    rows
                ):
                    done += len(batch)
                    yield batch
                return
            except _FAULTS as error:
                if self._serial or "quoted new lines" not in str(error):
                    raise
            self._check_quotes(database)
            self._serial = True

    def _check_quotes(self, database: Any) -> None:
        """Cells of several lines need DuckDB's serial parser. That and the lenient one drop all after an open quote."""
        ((quotes,),) = self._query(
            database, f"select sum(len(line) - len(replace(line, '\"', ''))) {_LINES}"
        ).fetchall()
        if (quotes or 0) % 2:
            raise ValueError(f"{self.file.name} has a quote that is not closed. Close it, or remove it.")

    def _batches(self) -> Iterator[tuple[int, Any]]:
        """The rows of data, and the number of each batch's first."""
        start = -self._skipped
        with self._database() as database:
            for batch in self._read(database, max(_SAMPLE_ROWS, BATCH_CELLS // self._cells)):
                batch = self._without_empty_rows(batch, start)
                data, start = batch[max(0, -start) :], start + len(batch)
                if len(data):
                    self._check_shape(data, start - len(data))
                    yield start - len(data), data

    def _without_empty_rows(self, batch: Any, start: int) -> Any:
        kept = np.zeros(len(batch), bool)
        for cells in batch.columns:
            kept |= pc.not_equal(pc.utf8_trim_whitespace(cells), "").fill_null(False).to_numpy(zero_copy_only=False)
            if kept.all():
                return batch
        if self._cells == 1:  # Below the header of a single column, "" is how a blank is told from an empty line.
            quoted = pc.equal(batch[0], "").fill_null(False).to_numpy(zero_copy_only=False)
            kept |= quoted & (start + np.cumsum(kept) >= 0)
        if (
            start + len(batch) > 0
            and not kept[max(0, -start) : len(kept) - kept[::-1].argmax()].all()
            and not self._warned
        ):
            logger.warning("%s: rows whose cells are all empty are skipped, so later rows move up.", self.file.name)
            self._warned = True
        return batch.filter(kept)

    def _check_shape(self, batch: Any, start: int) -> None:
        faults = {"has more cells than the header, or than the rows above": (batch.columns[self.width :], r"\S")}
        if not self._strict:
            faults["has a quote that is not closed"] = batch.columns, "[\r\n]"
        for fault, (columns, pattern) in faults.items():
            found = [pc.match_substring_regex(cells, pattern) for cells in columns if cells.null_count < len(cells)]
            if found and (row := pc.index(reduce(pc.or_kleene, found), True).as_py()) >= 0:
                shown = self._delimiter.join(cells[row].as_py() or "" for cells in batch.columns).rstrip(
                    self._delimiter
                )
                raise ValueError(f"Row {start + row} of {self.file.name}, {shown[:80]!r}, {fault}. Correct that row.")

    def _refuse(self, cells: Any, row: int, column: int, start: int, fault: str) -> ValueError:
        return ValueError(
            f"{self.file.name} has {cells[row].as_py()[:80]!r} at row {start + row}, {self.label(column)}, {fault}"
        )

    def _floats(self, cells: Any, column: int, start: int) -> Array:
        parsed, text = parse(cells, self._mark)
        if text is not None:
            row = pc.index(text, True).as_py()
            advice = "Correct it, or leave the column out with columns= (--columns)."
            if marks_for(cells[row].as_py().strip()):
                advice = (
                    f"The file's decimal mark is taken to be {self._mark!r}. Correct it, or pass decimal= (--decimal)."
                )
            elif start + row == 0:
                advice += " If that row is the header, pass header= (--header)."
            raise self._refuse(cells, row, column, start, f"which is not a number. {advice}")
        values: Array = parsed.to_numpy(zero_copy_only=False)
        for row in np.flatnonzero(np.abs(values) >= LARGEST_EXACT_INTEGER).tolist():
            cell = cells[row].as_py().strip()
            # Programs print a large float with up to 17 digits, and then zeros.
            if np.isinf(values[row]) or (cell.lstrip("-").isdecimal() and int(cell) not in _spellings(values[row])):
                advice = "Correct it, subtract an offset, or leave the column out with columns= (--columns)."
                raise self._refuse(cells, row, column, start, f"which float64 cannot hold as a finite number. {advice}")
        return values

    def _check_last_row(self, values: Array, sums: Array) -> None:
        """A spreadsheet's totals would pass for a point. `sums` include the last row, whose numbers are `values`."""
        with np.errstate(all="ignore"):
            summed = np.abs(sums / values - 2) < 2e-3
        if summed.any():
            ((_, batch),) = deque(self._batches(), maxlen=1)
            for cell in batch[-1:].to_pylist()[0].values():
                if _TOTAL.fullmatch(cell or ""):
                    raise ValueError(f"The last row of {self.file.name}, {cell!r}, sums the rows above. Delete it.")

    def numbers(self, columns: list[int]) -> Iterator[Array]:
        last = sums = np.zeros(len(columns))
        for values in filter(len, self._numbers(columns)):
            with np.errstate(all="ignore"):
                last, sums = values[-1].copy(), sums + np.nansum(values, axis=0)
            yield values
        self._check_last_row(last, sums)

    def _numbers(self, columns: list[int]) -> Iterator[Array]:
        done = 0
        if self._plain:
            with suppress(NotPlainError):
                for values in plain_rows(self.file, self._delimiter, self.width, self._skipped, columns):
                    done += len(values)
                    yield values
                return
        for start, batch in self._batches():
            batch, start = batch[max(0, done - start) :], max(start, done)
            yield np.array([self._floats(batch[column], column, start) for column in columns]).T

    def mixed(self, text: Collection[int]) -> dict[int, Any]:
        batches, found = [batch for _, batch in self._batches()], {}
        for column in self._columns:
            cells = pa.chunked_array([batch[column] for batch in batches], pa.string()).combine_chunks()
            written = without_blanks(cells)
            count = len(written) - written.null_count
            values = parse(written, self._mark)[0].drop_null().to_numpy()
            share = _NUMBER_SHARE if (values == values.round()).all() else 1 / 2
            coded = pc.any(pc.match_substring_regex(written, r"^0[0-9]+$")).as_py()
            if column in text or coded or len(values) < share * count:
                words = pc.replace_substring_regex(pc.utf8_trim_whitespace(cells), UNGUARD, r"\1")
                found[column] = pc.if_else(pc.equal(words, ""), None, words)
            else:
                found[column] = pa.array(self._floats(written, column, 0), from_pandas=True)
        numbers = [cells for cells in found.values() if len(cells) and cells.type == pa.float64()]
        self._check_last_row(
            np.array([cells[-1].as_py() or 0 for cells in numbers]),
            np.array([pc.sum(cells).as_py() or 0 for cells in numbers]),
        )
        return found


def _spellings(value: float) -> tuple[int, int]:
    return int(value), int(Decimal(repr(float(value))))
