"""Count what masking misses, and what it masks wrongly, on the model-labelled corpus in tests/events/corpus.

A line is one text, under a heading that labels it. `¶` is a line break, and `«password»` and the like are filled
in here, so that the corpus holds nothing that looks like a leak.
"""

import argparse
import random
import re
import string
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from factbus.events.masking import excerpt

CORPUS = Path(__file__).parent.parent / "tests/events/corpus"
FILLINGS = 20


class LabelledText(NamedTuple):
    label: str
    line: str
    text: str
    hidden: list[str]

    def is_masked_wrongly(self) -> bool:
        """A miss is six characters in a row of what had to go. A false alarm is any change to harmless text."""
        masked = excerpt(self.text)
        if self.label == "harmless":
            return masked != self.text
        pieces = {value[start : start + 6] for value in self.hidden for start in range(len(value) - 5)}
        return any(piece in masked for piece in pieces)


def made_up(kind: str, chance: random.Random) -> str:
    def letters(count: int, among: str = string.ascii_letters + string.digits) -> str:
        return "".join(chance.choices(among, k=count))

    word = letters(9, string.ascii_lowercase)
    return {
        "password": letters(chance.randint(9, 15)) + letters(1, string.digits),
        "symbols": f"{word.title()}{letters(1, '!#%*@')}{letters(2, string.digits)}",
        "word": word,
        "key": letters(40),
        "hex": letters(32, "0123456789abcdef"),
        "anthropic": "sk-ant-" + "api03-" + letters(80),
        "github": "ghp" + "_" + letters(36),
        "email": f"{word}{chance.choice(['', '.kz', '+ai', '_7'])}@{letters(7, string.ascii_lowercase)}.test",
        "card": chance.choice(["", " ", "-"]).join(["4242"] * 4),
    }[kind]


def texts_of(part: str) -> Iterator[LabelledText]:
    chance, label = random.Random(1), ""
    for line in (CORPUS / f"{part}.txt").read_text("utf-8").splitlines():
        if line.startswith("## "):
            label = line.removeprefix("## ")
            continue
        for _ in range(FILLINGS if "«" in line else 1):
            parts = re.split("[«»]", line.replace("¶", "\n").replace("«pem»", "RSA PRIVATE" + " KEY"))
            parts[1::2] = hidden = [made_up(kind, chance) for kind in parts[1::2]]
            yield LabelledText(label, line, "".join(parts), hidden)


def wrong_lines(part: str) -> dict[str, dict[str, bool]]:
    """For each label, whether each of its lines was got wrong with any of its fillings."""
    lines: dict[str, dict[str, bool]] = {}
    for each in texts_of(part):
        verdicts = lines.setdefault(each.label, {})
        verdicts[each.line] = verdicts.get(each.line) or each.is_masked_wrongly()
    return lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--show", action="store_true", help="print the lines that were got wrong")
    show = parser.parse_args().show
    for file in sorted(CORPUS.glob("*.txt")):
        for label, verdicts in wrong_lines(file.stem).items():
            wrong = [line for line, is_wrong in verdicts.items() if is_wrong]
            print(f"{file.stem}, {label}: {len(wrong)} of {len(verdicts)} wrong")
            for line in wrong if show else ():
                print(f"    {line}")


if __name__ == "__main__":
    main()
