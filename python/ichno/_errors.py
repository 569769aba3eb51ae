"""What losses and damage cause: warnings as they are met, and an exception at the end."""

import sys
import warnings
from pathlib import Path
from typing import Literal

from ._native import Note

OnDamage = Literal["raise", "warn"]

DAMAGE_SHOWN = 20


class Error(Exception):
    """A trace cannot be read, or a selection makes no sense."""

    __module__ = "ichno"


class DamageError(Error):
    """Part of a trace is damaged. Every sound event was given before this."""

    __module__ = "ichno"


class TraceWarning(UserWarning):
    """Something to know about a trace, such as a stray file in it."""

    __module__ = "ichno"


class LossWarning(TraceWarning):
    """The tracer lost events."""

    __module__ = "ichno"


class DamageWarning(TraceWarning):
    """Part of a trace is damaged, and was skipped."""

    __module__ = "ichno"


class Listener:
    """Follows one reading. `said` is what earlier readings of the trace have warned of."""

    def __init__(self, on_damage: OnDamage, said: set[str]) -> None:
        self._on_damage = on_damage
        self._said = said
        # Damage in a growing trace is raised only after its last round.
        self.has_more_rounds = False
        self._damage: list[str] = []
        self._damage_count = 0

    def note(self, note: Note) -> None:
        if note.kind == "warning":
            self._warn(note.message, TraceWarning(note.message))
        elif note.kind != "damage":
            hint = "the trace is incomplete; its `losses` lists all that is missing"
            self._warn("loss", LossWarning(f"{note.message}\n  {hint}"))
        elif self._on_damage == "warn":
            self._warn(note.message, DamageWarning(note.message))
        else:
            self._damage_count += 1
            if self._damage_count <= DAMAGE_SHOWN:
                self._damage.append(note.message)

    def finish(self) -> None:
        if self.has_more_rounds:
            return
        lines, self._damage = self._damage, []
        if lines:
            if self._damage_count > DAMAGE_SHOWN:
                lines.append(f"and {self._damage_count - DAMAGE_SHOWN} more damaged places")
            lines.append('to go on with the sound events, use ichno.open(..., on_damage="warn")')
            raise DamageError("\n".join(lines))

    def _warn(self, key: str, warning: Warning) -> None:
        if key not in self._said:
            self._said.add(key)
            warnings.warn(warning, stacklevel=_own_frames())


def _own_frames() -> int:
    """The stack level of the user's line."""
    package, frame, level = str(Path(__file__).parent), sys._getframe(1), 1
    while frame.f_back and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    return level
