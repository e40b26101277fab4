"""Finished runs on disk, as JSON Lines: a header that identifies the design, then a line a run."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_FORMAT = "kohmodels runs 1"


@dataclass(frozen=True)
class Journal:
    """A file that is only appended to, so a kill can damage no more than its last line."""

    path: Path
    fingerprint: str
    size: int  #: The number of runs in the design

    def resume(self) -> list[dict]:
        """Return the runs so far, and leave the file ready for more."""
        header = {"format": _FORMAT, "design": self.fingerprint}
        text = self.path.read_bytes() if self.path.exists() else b""
        if json.dumps(header).encode().startswith(text):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.write_bytes(b"")
            self.add(header)
            return []
        lines = text.splitlines(keepends=True)
        unended = not text.endswith((b"\n", b"\r"))
        torn = lines.pop() if unended and len(lines) > 1 and _parsed(lines[-1]) is None else b""
        records = {n: _parsed(line) for n, line in enumerate(lines, 1) if line.strip()}
        self._check_header(records.pop(min(records, default=0), None))
        runs = [self._checked(number, record) for number, record in records.items()]
        os.truncate(self.path, len(text) - len(torn))
        if unended and not torn:
            self._append("\n")
        return runs

    def add(self, record: dict) -> None:
        """Return once the record is on the disk."""
        self._append(json.dumps(record) + "\n")

    def _append(self, text: str) -> None:
        with self.path.open("a") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())

    def _check_header(self, header: Any) -> None:
        if not isinstance(header, dict) or header.get("format") != _FORMAT:
            raise ValueError(
                f"{self.path} is not a file of runs, which is UTF-8 and starts with a line that "
                f'holds "format": "{_FORMAT}". Use another path'
            )
        if header.get("design") != self.fingerprint:
            raise ValueError(
                f"{self.path} holds the runs of a different design or x. To resume them, use the "
                "same priors, size, seed and x as before. Otherwise use another path"
            )

    def _checked(self, number: int, record: Any) -> dict:
        match record:
            case {"run": int(run), "outputs": dict()} | {"run": int(run), "error": str()}:
                if run in range(self.size):
                    return record
            case {"format": _}:
                raise ValueError(f"line {number} of {self.path} starts a second file of runs")
        raise ValueError(
            f"line {number} of {self.path} is not a run of this design. Delete that line: the next "
            "call repeats whichever runs are missing"
        )


def _parsed(line: bytes) -> Any:
    try:
        return json.loads(line)
    except ValueError:
        return None
