"""Clocks."""

from dataclasses import dataclass
from uuid import UUID

from ._describe import Json
from ._table import Described


@dataclass
class ClockClassOffset:
    seconds: int = 0
    cycles: int = 0


def _uuid(json: Json) -> UUID | None:
    """In CTF 2, a unique id can be any text."""
    try:
        return UUID(json.get("uid", ""))
    except ValueError:
        return None


class _ClockClassConst(Described):
    def __init__(self, json: Json, shift_ns: int) -> None:
        self.name: str = json.get("name") or json["id"]
        self.description: str | None = json.get("description")
        self.frequency: int = json["frequency"]
        self.precision: int = json.get("precision") or 0
        self.origin_is_unix_epoch = json.get("origin") == "unix-epoch"
        self.uuid = _uuid(json)
        offset = json["offset-from-origin"]
        cycles = offset["cycles"] + shift_ns * self.frequency // 10**9
        self.offset = ClockClassOffset(
            *divmod(offset["seconds"] * self.frequency + cycles, self.frequency)
        )
        self._offset_ns: int = offset["seconds"] * 10**9 + self._ns(offset["cycles"]) + shift_ns

    def cycles_to_ns_from_origin(self, cycles: int) -> int:
        return self._offset_ns + self._ns(cycles)

    def _ns(self, cycles: int) -> int:
        return cycles * 10**9 // self.frequency

    def _cycles_at(self, ns_from_origin: int) -> int:
        return max(0, ns_from_origin - self._offset_ns) * self.frequency // 10**9
