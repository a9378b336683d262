"""The time that a Python script spends on imports, from the output of `-X importtime`."""

import json
import re
import sys
from collections import Counter
from pathlib import Path

PROFILE_OPTIONS = ("-X", "importtime")
MIN_PACKAGE_FRACTION = 0.05  # of the import time, for a package to be worth preloading
MIN_HINT_FRACTION = 0.5  # of a trial
MIN_HINT_SECONDS = 0.5
FILE_NAME = "imports.json"
_PREFIX = b"import time:"
_LINE = re.compile(rb"import time: +(\S+)(?: \[us\])? \| +(\S+) \| ( *)([^\r\n]*)\r?\n")


class ImportProfile:
    def __init__(self) -> None:
        self.seconds = 0.0
        self._buffer = b""
        self._self_times: Counter[str] = Counter()  # in microseconds, by package
        self._cumulative_times: Counter[str] = Counter()

    def filter_chunk(self, chunk: bytes) -> bytes:
        """Records the profile's lines in a chunk of standard error, and returns the rest."""
        data = _LINE.sub(self._record_line, self._buffer + chunk)
        last_line = data.rpartition(b"\n")[2]
        is_partial = last_line.startswith(_PREFIX) or _PREFIX.startswith(last_line)
        self._buffer = last_line if is_partial else b""
        return data.removesuffix(self._buffer)

    def _record_line(self, match: re.Match[bytes]) -> bytes:
        self_time, cumulative, indent, name = match.groups()
        if self_time.isdigit():  # else it is the header
            package = name.decode(errors="replace").partition(".")[0]
            self.seconds += int(self_time) / 1e6
            self._self_times[package] += int(self_time)
            self._cumulative_times[package] += 0 if indent else int(cumulative)
        return b""

    def save(self, trial_directory: Path, trial_seconds: float, import_directory: Path) -> None:
        """Only if preloading would save most of the trial."""
        packages = self._find_slow_packages(import_directory)
        if packages and self.seconds > max(MIN_HINT_FRACTION * trial_seconds, MIN_HINT_SECONDS):
            profile = {
                "seconds": self.seconds,
                "trial_seconds": trial_seconds,
                "packages": packages,
            }
            (trial_directory / FILE_NAME).write_text(json.dumps(profile), "utf-8")

    def _find_slow_packages(self, import_directory: Path) -> list[str]:
        """Slowest first, without the project's own modules, which may have side effects."""
        threshold = MIN_PACKAGE_FRACTION * self.seconds * 1e6
        return [
            package
            for package, microseconds in (self._self_times | self._cumulative_times).most_common()
            if microseconds >= threshold
            and package not in sys.stdlib_module_names
            and not (import_directory / package).exists()
            and not (import_directory / f"{package}.py").exists()
        ]


def load_preload_hint(trial_directory: Path) -> str | None:
    try:
        profile = json.loads((trial_directory / FILE_NAME).read_bytes())
    except OSError, ValueError:
        return None
    return (
        f"Imports took {profile['seconds']:.1f} s of the first trial's "
        f"{profile['trial_seconds']:.1f} s. To import once for each worker, add "
        f"`preload: [{', '.join(profile['packages'])}]` to `objective`."
    )
