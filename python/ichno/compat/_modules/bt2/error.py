"""The exceptions that scripts catch. Of these, reading raises only `_Error`."""

from ichno import Error as _Error

__all__ = ["_Error"]


class _MemoryError(_Error):
    pass


class _OverflowError(_Error, OverflowError):
    pass


class Stop(StopIteration):
    pass


class TryAgain(Exception):
    pass


class UnknownObject(Exception):
    pass
