"""Questions for the person at the terminal. With no terminal, a flag must answer."""

import os
import sys
import webbrowser
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import typer

from relay_sdk.cli.console import Exit, fail, note, printable

if TYPE_CHECKING:
    from bridge.protocol import DeviceCode


@dataclass(frozen=True)
class Terminal:
    browser: bool = True

    @property
    def attended(self) -> bool:
        return sys.stdin is not None and sys.stdin.isatty() and sys.stdout.isatty()

    def say(self, text: str) -> None:
        print(printable(text), flush=True)

    def warn(self, text: str) -> None:
        note(f"warning: {text}")

    def show_code(self, code: "DeviceCode") -> None:
        link = code.verification_uri_complete or code.verification_uri
        self.say(f"To sign in, open {link}\nand approve the code {code.user_code}. Waiting...")
        # Without a desktop, a text browser would take over the terminal.
        desktop = sys.platform == "darwin" or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
        if self.browser and desktop and self.attended:
            webbrowser.open(link)

    def ask(self, question: str, suggestion: str, flag: str) -> str:
        if not self.attended:
            fail(f"{question} There is no terminal to ask on, so give {flag}.", Exit.USAGE)
        return str(typer.prompt(question, default=suggestion, prompt_suffix=" ")).strip()

    def choose(self, question: str, options: Mapping[str, str], flag: str, default: str | None = None) -> str:
        names = list(options)
        if not self.attended:
            return default or self.ask(f"{question} ({', '.join(names)})", "", flag)
        self.say("\n".join(f"  {at}. {name}: {text}" for at, (name, text) in enumerate(options.items(), 1)))
        by_answer = {str(at): name for at, name in enumerate(names, 1)} | {name: name for name in names}
        while (answer := self.ask(question, "1", flag)) not in by_answer:
            self.say(f"Give a number from 1 to {len(names)}.")
        return by_answer[answer]
