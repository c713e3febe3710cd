"""CounterReading a price list from YAML or JSON, or from CSV as a spreadsheet saves it."""

import csv
import io
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import msgspec
import yaml

from factbus.api.bodies import in_words
from factbus.errors import InvalidError
from factbus.features.prices.api import MAX_PRICES, RATES, TenantPrice
from factbus.features.prices.rules import check_prices
from factbus.text import decode_text

MAX_FILE_BYTES = 2**20

_COLUMNS = TenantPrice.__struct_fields__
_COLUMNS_HINT = f"The columns are {', '.join(_COLUMNS)}."
_NOTES = re.compile(r"(?:note|comment|remark|description)s?")
_NUMBER = re.compile(r"(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d{1,2})?", re.ASCII)
_MAY_BE_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?:[ T]0?0:00(?::00)?)?")

# Where a price is in its file, and its cells by column.
_PriceRow = tuple[str, Mapping[str, str]]


def read_price_file(path: Path) -> list[TenantPrice]:
    with path.open("rb") as file:
        data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise InvalidError(f"{path} is larger than 1 MiB.", hint="Use a glob for models that share a price.")
    if data.startswith(b"PK\x03\x04"):
        raise InvalidError(f"{path} is a workbook.", hint="Save the sheet as CSV in UTF-8.")
    text = decode_text(data, path)
    delimiter = None if path.suffix.lower() in (".yaml", ".yml", ".json") else _delimiter(text)
    if delimiter is None and path.suffix.lower() in (".csv", ".tsv"):
        raise InvalidError(f"{path} has no header row with provider and model.", hint=_COLUMNS_HINT)
    rows = list(_csv_rows(text, delimiter) if delimiter else _yaml_rows(text, path))
    if len(rows) > MAX_PRICES:
        raise InvalidError(f"{path} has more than {MAX_PRICES:,} prices.", hint="Use a glob for models that share one.")
    if delimiter and not rows:
        raise InvalidError(f"{path} has no prices.", hint="To remove them all, import a YAML file of `prices: []`.")
    # Spreadsheets separate by semicolons where the comma is the decimal mark.
    prices = [_price(cells, place, decimal_mark="," if delimiter == ";" else ".") for place, cells in rows]
    check_prices(prices, [place for place, _ in rows])
    return prices


def _column(heading: object) -> str:
    return "_".join(re.findall(r"\w+", str(heading).lower().replace("%", " percent")))


def _is_header(cells: list[str]) -> bool:
    return {"provider", "model"} <= set(map(_column, cells))


def _delimiter(text: str) -> str | None:
    """The one that splits some line into the header's names."""
    return next((mark for line in text.splitlines() for mark in ",;\t|" if _is_header(line.split(mark))), None)


def _csv_rows(text: str, delimiter: str) -> Iterator[_PriceRow]:
    """Titles above the header, empty rows, comments and a repeated header are passed over."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    header: list[str] = []
    try:
        for cells in reader:
            place = f"Line {reader.line_num}"
            if _is_header(cells):
                header = list(map(_column, cells))
                if repeated := [name for name in header if name and header.count(name) > 1]:
                    raise InvalidError(f"{place} has the column {repeated[0]} twice.", hint="Remove one.")
            elif header and "".join(cells).strip() and not cells[0].startswith("#"):
                if any(cell.strip() for at, cell in enumerate(cells) if at >= len(header) or not header[at]):
                    raise InvalidError(
                        f"{place} has a value in a column with no name.",
                        hint="Name the column, and quote any value that holds the separator.",
                    )
                yield place, {name: cell for name, cell in zip(header, cells, strict=False) if name}
    except csv.Error as error:
        raise InvalidError(f"Line {reader.line_num} is not CSV: {error}.", hint="Check its quotes.") from None


def _yaml_rows(text: str, path: Path) -> Iterator[_PriceRow]:
    """Scalars are read as text, so that YAML's guesses cannot change a model called 3.10 or a rate of 010."""
    try:
        root = yaml.compose(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}: {getattr(error, 'problem', '')}" if mark else ""
        raise InvalidError(f"{path} is not YAML{where}.") from None
    if isinstance(root, yaml.MappingNode) and [_column(name.value) for name, _ in root.value] == ["prices"]:
        root = root.value[0][1]
    if not isinstance(root, yaml.SequenceNode):
        raise InvalidError(f"{path} is neither a YAML list under `prices:` nor CSV with a header.", hint=_COLUMNS_HINT)
    for item in root.value:
        place = f"The price at line {item.start_mark.line + 1}, column {item.start_mark.column + 1}"
        is_flat = isinstance(item, yaml.MappingNode) and all(
            isinstance(node, yaml.ScalarNode) for pair in item.value for node in pair
        )
        if not is_flat:
            raise InvalidError(f"{place} is not a set of names with one value each.", hint=_COLUMNS_HINT)
        cells = {_column(name.value): "" if it.value in ("null", "~") else it.value for name, it in item.value}
        if len(cells) < len(item.value):
            raise InvalidError(f"{place} gives a name twice.", hint="Start each price with a dash.")
        yield place, cells


def _price(cells: Mapping[str, str], place: str, *, decimal_mark: str) -> TenantPrice:
    values: dict[str, object] = {}
    for name, cell in cells.items():
        if _NOTES.fullmatch(name) or not (text := cell.strip()):
            continue
        if name not in _COLUMNS:
            if re.search(r"\d", text):  # it may be a rate or a date under a misspelt name
                raise InvalidError(f"{place} has a number under {name}, which is not a column.", hint=_COLUMNS_HINT)
            continue
        if name in (*RATES, "discount_percent"):
            values[name] = _number(text, f"{place}: {name}", "$" if name in RATES else "%", decimal_mark)
        elif name == "since" and (day := _YEAR_FIRST.fullmatch(text)):
            values[name] = f"{day[1]}-{day[2]:0>2}-{day[3]:0>2}"
        else:
            values[name] = text
    try:
        return msgspec.convert(values, TenantPrice)
    except msgspec.ValidationError as error:
        raise InvalidError(f"{place}: {in_words(str(error))}.") from None


def _number(text: str, place: str, unit: str, decimal_mark: str) -> float:
    digits = text.removeprefix(unit).removesuffix(unit).strip()
    if not _NUMBER.fullmatch(digits):
        raise InvalidError(
            f"{place} is {text[:40]!r}, which is not a plain amount in {unit}.", hint="Write, say, 2.50 or 20."
        )
    if _MAY_BE_THOUSANDS.fullmatch(digits) and decimal_mark not in digits:
        raise InvalidError(
            f"{place} is {text!r}, which may be thousands or a decimal.",
            hint=f"Leave out thousands separators, and write decimals as 1{decimal_mark}25.",
        )
    return float(digits.replace(",", "."))
