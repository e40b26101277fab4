"""Finished runs on disk, as JSON Lines: a header that identifies the design, then a line a run."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

_FORMAT = "kohmodels runs 1"


@dataclass(frozen=True)
class Journal:
    """A file that is only appended to, so a kill can damage no more than its last line."""

    path: Path
    fingerprint: str

    def resume(self) -> list[dict]:
        """Return the runs so far, and leave the file ready for more."""
        header = {"format": _FORMAT, "design": self.fingerprint}
        text = self.path.read_bytes() if self.path.exists() else b""
        whole = text[: text.rfind(b"\n") + 1]
        if not whole and json.dumps(header).encode().startswith(text):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.write_bytes(b"")
            self.add(header)
            return []
        try:
            first, *records = map(json.loads, whole.splitlines())
            ours = first["format"] == _FORMAT
        except (ValueError, KeyError, TypeError):
            ours = False
        if not ours:
            raise ValueError(f"{self.path} is not a file of runs, or is damaged. Use another path")
        if first != header:
            raise ValueError(
                f"{self.path} holds the runs of a different design or x. To resume them, use the "
                "same priors, size, seed and x as before. Otherwise use another path"
            )
        os.truncate(self.path, len(whole))
        return records

    def add(self, record: dict) -> None:
        """Return once the record is on the disk."""
        with self.path.open("a") as file:
            file.write(json.dumps(record) + "\n")
            file.flush()
            os.fsync(file.fileno())
