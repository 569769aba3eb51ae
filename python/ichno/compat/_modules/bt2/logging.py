"""The level of Babeltrace's own log. ichno has no such log, and only remembers the level."""


class LoggingLevel:
    TRACE, DEBUG, INFO, WARNING, ERROR, FATAL = range(1, 7)
    NONE = 255


_level = LoggingLevel.NONE


def get_minimal_logging_level() -> int:
    return LoggingLevel.DEBUG


def get_global_logging_level() -> int:
    return _level


def set_global_logging_level(level: int) -> None:
    global _level
    if level not in (*range(LoggingLevel.TRACE, LoggingLevel.FATAL + 1), LoggingLevel.NONE):
        raise TypeError("invalid logging level")
    _level = level
