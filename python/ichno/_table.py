"""The events of one name as a typed table."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from ._errors import Listener
from ._native import Batches, TableReader

if TYPE_CHECKING:
    import pandas
    import polars


class Table:
    """An Arrow stream that can be read any number of times, by DuckDB, Polars, PyArrow and others."""

    __module__ = "ichno"

    def __init__(self, source: TableReader | Batches, listen: Callable[[], Listener]) -> None:
        self._source, self._listen = source, listen
        described = source if isinstance(source, Batches) else source.empty()[0]
        self.name: str = described.name
        self.columns: list[str] = described.columns

    def __repr__(self) -> str:
        return f"<Table {self.name}: {', '.join(self.columns)}>"

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        if isinstance(self._source, Batches):
            return self._source.__arrow_c_stream__()
        return self._source.stream(self._listen())

    def to_pandas(self) -> pandas.DataFrame:
        """Needs pandas and PyArrow."""
        return to_pandas(self._load())

    def to_polars(self) -> polars.DataFrame:
        import polars

        return polars.DataFrame(self._load())

    def _load(self) -> Batches:
        # Through the stream, an exception of ours would arrive as the other library's.
        source = self._source
        return source if isinstance(source, Batches) else source.load(self._listen())[0]


def to_pandas(batches: Batches) -> pandas.DataFrame:
    import pandas
    import pyarrow
    from pyarrow import types

    def column(field: pyarrow.Field, values: pyarrow.ChunkedArray) -> pandas.Series:
        # NumPy has no missing integer, so the usual conversion would round these to floats.
        has_gaps = field.nullable and (types.is_integer(field.type) or types.is_boolean(field.type))
        if has_gaps or types.is_nested(field.type) or types.is_binary(field.type):
            return values.to_pandas(types_mapper=pandas.ArrowDtype)
        return values.to_pandas()

    table = pyarrow.table(batches)
    columns = zip(table.schema, table.columns, strict=True)
    return pandas.DataFrame({f.name: column(f, values) for f, values in columns}, copy=False)
