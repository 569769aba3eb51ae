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
    where: str | None
    casts: tuple[str, ...]

    def open(self) -> Reader:
        return self.apply(Reader(self.paths, casts=self.casts))

    def apply(self, reader: Reader) -> Reader:
        reader = reader if self.where is None else reader.filtered(self.where)
        return reader.between(self.begin_ns, self.end_ns)
