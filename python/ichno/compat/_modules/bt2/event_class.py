"""Descriptions of events."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

from ichno._native import Shape

from ._describe import Json, Roots
from ._table import Described

if TYPE_CHECKING:
    from .stream_class import _StreamClassConst


class EventClassLogLevel:
    EMERGENCY, ALERT, CRITICAL, ERROR, WARNING, NOTICE, INFO = range(7)
    DEBUG_SYSTEM, DEBUG_PROGRAM, DEBUG_PROCESS, DEBUG_MODULE = range(7, 11)
    DEBUG_UNIT, DEBUG_FUNCTION, DEBUG_LINE, DEBUG = range(11, 15)


class _EventClassConst(Described):
    def __init__(self, json: Json, stream_class: _StreamClassConst) -> None:
        self._json, self.stream_class = json, stream_class
        self.id: int = json["id"]
        self.name: str | None = json.get("name")
        attributes = json.get("attributes", {}).get("babeltrace.org,2020", {})
        self.emf_uri: str | None = attributes.get("emf-uri")
        level = attributes.get("log-level", "").upper().replace(":", "_")
        self.log_level: int | None = getattr(EventClassLogLevel, level, None)

    @cached_property
    def _shapes(self) -> list[Shape | None]:
        """In the order in which a name is looked up."""
        roots = Roots(self.stream_class._json, self._json)
        return [roots.shape(3), roots.shape(2), *self.stream_class._shapes]

    @property
    def payload_field_class(self) -> Any:
        return self._shapes[0] and self._shapes[0].cls

    @property
    def specific_context_field_class(self) -> Any:
        return self._shapes[1] and self._shapes[1].cls
