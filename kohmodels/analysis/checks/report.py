"""What a check finds, in plain words."""

import textwrap
from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    """One reason not to trust a fit."""

    kind: str  #: Which check found it, such as "confounded"
    subject: str  #: The variable, input or output that it concerns
    value: float  #: The number that the message rests on
    message: str
    advice: str

    def __str__(self) -> str:
        return f"{self.message} {self.advice}"


@dataclass(frozen=True, repr=False)
class Report:
    """The result of ``km.check``."""

    findings: list[Finding]  #: Empty when nothing is wrong

    def __repr__(self) -> str:
        if not self.findings:
            return "No problem found."
        return "\n".join(
            textwrap.fill(f"{number}. {finding}", 88, subsequent_indent="   ")
            for number, finding in enumerate(self.findings, 1)
        )
