"""The matrix as tables, or as JUnit XML."""

from collections import Counter
from itertools import groupby
from xml.etree import ElementTree

from broker_emulator.compat.matrix import Cell
from relay_sdk.cli.console import print_table, printable

_WORDS = {"works": "works", "fallback": "works by fallback", "refused": "refused as expected", "broken": "BROKEN"}
_TITLES = {"relay": "AGENT RELAY", "crewx": "CREWX"}


def print_tables(cells: list[Cell]) -> None:
    """A table for each service, with a note for each cell that does not simply work."""
    notes = list(dict.fromkeys(cell.detail for cell in cells if cell.detail))

    def text(cell: Cell) -> str:
        return _WORDS[cell.result] + (f" [{notes.index(cell.detail) + 1}]" if cell.detail else "")

    for service, title in _TITLES.items():
        if own := [cell for cell in cells if cell.service == service]:
            servers = dict.fromkeys(cell.server for cell in own)
            rows = [(server, *(text(cell) for cell in own if cell.server == server)) for server in servers]
            print_table((title, *dict.fromkeys(cell.client for cell in own)), rows)
            print()
    for number, note in enumerate(notes, 1):
        print(printable(f"[{number}] {note}"))
    for client, broken in groupby((cell for cell in cells if cell.output), lambda cell: cell.client):
        first = next(broken)
        print(printable("\n  ".join([f"\nOn {first.server}, the output of {client} ends with:", *first.output])))
    counts = Counter(str(cell.result) for cell in cells)
    print("\n" + ", ".join(f"{counts[result]} {word.lower()}" for result, word in _WORDS.items()))


def junit(cells: list[Cell]) -> bytes:
    def clean(text: str) -> str:
        """XML cannot hold every character."""
        return "".join(each if each.isprintable() or each == "\n" else "?" for each in text)

    failures = sum(cell.result == "broken" for cell in cells)
    suite = ElementTree.Element("testsuite", name="compat", tests=str(len(cells)), failures=str(failures))
    for cell in cells:
        case = ElementTree.SubElement(suite, "testcase", classname=clean(cell.client), name=cell.server)
        case.set("time", str(cell.seconds))
        if cell.result == "broken":
            ElementTree.SubElement(case, "failure", message=clean(cell.detail)).text = clean("\n".join(cell.output))
        elif cell.detail:
            ElementTree.SubElement(case, "system-out").text = clean(f"{_WORDS[cell.result]}: {cell.detail}")
    return bytes(ElementTree.tostring(suite, encoding="utf-8", xml_declaration=True))
