"""A table in partitions that Dask's workers read by themselves."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ._errors import Error, Listener
from ._native import Reader, TableReader
from ._selection import Selection
from ._table import to_pandas

if TYPE_CHECKING:
    import dask.dataframe
    import pandas

    from ._native import Slice


@dataclass(frozen=True)
class Partitions:
    selection: Selection
    name: str
    columns: list[str] | None
    streams: list[str]

    def __call__(self, part: Slice) -> pandas.DataFrame:
        reader = self.selection.open()
        # A slice names its streams by their order.
        if stream_paths(reader) != self.streams:
            raise Error(f"this worker sees other files in {', '.join(self.selection.paths)}")
        listener = Listener(self.selection.on_damage, {"loss"})
        return to_pandas(
            TableReader(reader.sliced(part), self.name, self.columns).load(listener)[0]
        )


def stream_paths(reader: Reader) -> list[str]:
    return [path for *_, path in reader.streams()]


def frame(
    selection: Selection, reader: Reader, name: str, columns: list[str] | None, size: int
) -> dask.dataframe.DataFrame:
    import dask
    import dask.dataframe

    meta = to_pandas(TableReader(reader, name, columns).empty()[0])
    read = Partitions(selection, name, columns, stream_paths(reader))
    # Dask would give strings another type than `to_pandas` does.
    with dask.config.set({"dataframe.convert-string": False}):
        return dask.dataframe.from_map(read, reader.slices(size), meta=meta, label="ichno")
