"""Events as the CSV that the console offers. Its first columns are those of `factbus events --csv`."""

import csv
import io
from collections.abc import Iterable

from factbus.events.record import Record
from factbus.text import spreadsheet_text

# Without the byte-order mark, Excel garbles names that are not ASCII.
CSV_HEADING = "\ufeffSeq,Time,Type,Source,ID,Payload,Actor,Execution\r\n"


def csv_rows(records: Iterable[Record]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    for record in records:
        header, payload = record.header, (record.payload or b"").decode()
        time, actor = header.event_time.isoformat().replace("+00:00", "Z"), header.actor.id if header.actor else ""
        cells = time, record.type, record.source, header.event_id, payload, actor, header.execution_id or ""
        writer.writerow([record.seq, *map(spreadsheet_text, cells)])
    return text.getvalue()
