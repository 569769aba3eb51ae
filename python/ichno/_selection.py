"""All that another process needs to open the same events."""

from dataclasses import dataclass

from ._errors import OnDamage
from ._native import Reader


@dataclass(frozen=True)
class Selection:
    paths: tuple[str, ...]
    begin_ns: int | None
    end_ns: int | None
    on_damage: OnDamage

    def open(self) -> Reader:
        return self.apply(Reader(self.paths))

    def apply(self, reader: Reader) -> Reader:
        return reader.between(self.begin_ns, self.end_ns)
