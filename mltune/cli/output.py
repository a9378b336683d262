"""What every command needs: its consoles, and its options as a spec."""

import json
from dataclasses import dataclass
from pathlib import Path

from mltune.config.document import SpecDocument
from mltune.reporting import terminal


def build_document(spec: Path | None, overrides: tuple[str, ...], **flags: object) -> SpecDocument:
    """`flags` are options that abbreviate spec keys."""
    keys = {
        "data": "data.path",
        "target": "data.target",
        "duration": "search.time",
        "horizon": "forecast.horizon",
    }
    settings = [
        f"{keys[name]}={json.dumps(value, default=str, ensure_ascii=False)}"
        for name, value in flags.items()
        if value is not None
    ]
    return SpecDocument.open(spec or {}, [*settings, *overrides])


@dataclass
class Output:
    as_json: bool
    quiet: bool
    start_time: float

    def __post_init__(self) -> None:
        self.out = terminal.create_console(quiet=self.as_json)
        self.err = terminal.create_console(stderr=True, quiet=self.quiet)

    def print_json(self, value: object) -> None:
        if self.as_json:
            print(json.dumps(value, indent=2))
