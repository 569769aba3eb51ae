"""An instant that no float ever holds."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone, tzinfo
from typing import Protocol, overload

from . import _native

EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
MICROSECOND = timedelta(microseconds=1)


@dataclass(frozen=True, order=True, slots=True, repr=False)
class Time:
    """Nanoseconds from the clock's origin. It prints as `ichno print` does, in local time."""

    ns: int

    def __post_init__(self) -> None:
        if type(self.ns) is not int:
            object.__setattr__(self, "ns", operator.index(self.ns))

    def __str__(self) -> str:
        return _native.format_time(self.ns, False)

    def __format__(self, specification: str) -> str:
        return format(str(self), specification)

    def __repr__(self) -> str:
        return f"Time({self.ns})"

    def isoformat(self) -> str:
        """RFC 3339 in UTC, with all nine digits."""
        return _native.format_time(self.ns, True) + "Z"

    def rounded_datetime(self, zone: tzinfo | None = None) -> datetime:
        """Rounded down to a microsecond, in `zone` or the local one."""
        return (EPOCH + self.ns // 1000 * MICROSECOND).astimezone(zone)

    def rounded_seconds(self) -> float:
        """The nearest float, which for today's dates is up to 119 ns off."""
        return self.ns / 10**9

    def __add__(self, length: int | timedelta) -> Time:
        return Time(self.ns + nanoseconds(length))

    __radd__ = __add__

    @overload
    def __sub__(self, other: Time) -> int: ...
    @overload
    def __sub__(self, other: int | timedelta) -> Time: ...
    def __sub__(self, other: Time | int | timedelta) -> int | Time:
        """Two times give the nanoseconds between them."""
        return self.ns - other.ns if isinstance(other, Time) else self + -nanoseconds(other)


def nanoseconds(length: int | timedelta) -> int:
    if isinstance(length, timedelta):
        # pandas' subclass has three more digits.
        extra: int = getattr(length, "nanoseconds", 0)
        return length // MICROSECOND * 1000 + extra
    return operator.index(length)


TimeLike = int | str | Time | datetime


class TimeParser(Protocol):
    def parse_time(self, text: str) -> int: ...


def to_ns(time: TimeLike | None, reader: TimeParser) -> int | None:
    match time:
        case None:
            return None
        case Time():
            return time.ns
        case str():
            return reader.parse_time(time)
        case datetime():
            return reader.parse_time(time.isoformat())
        case float():
            raise TypeError(f"a float cannot hold a time exactly: give {time!r} as a string")
    return operator.index(time)
