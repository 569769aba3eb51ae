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
    time_field: str | None = None
    resync: bool = False
    offsets: tuple[tuple[str, int], ...] = ()
    # The messages that set the clocks to agree, besides TCP segments; None leaves the clocks alone.
    sync: tuple[str, ...] | None = None
    mapping: str | None = None

    def open(self) -> Reader:
        return self.apply(self.open_whole())

    def open_whole(self) -> Reader:
        reader = Reader(
            self.paths, casts=self.casts, time_field=self.time_field, resync=self.resync
        )
        for trace, offset_ns in self.offsets:
            reader = reader.with_trace_offset(trace, offset_ns)
        return reader if self.sync is None else reader.synchronized(self.sync)

    def apply(self, reader: Reader) -> Reader:
        reader = reader if self.mapping is None else reader.with_mapping(self.mapping)
        reader = reader if self.where is None else reader.filtered(self.where)
        return reader.between(self.begin_ns, self.end_ns)
