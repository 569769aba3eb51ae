"""Reads CTF traces. Every number is exact, or says why it is not.

>>> import ichno
>>> for event in ichno.open("trace").events("ros2:callback_*"):
...     print(event.time, event.name, event["callback"])
"""

from . import compat
from ._errors import DamageError, DamageWarning, Error, LossWarning, TraceWarning
from ._native import VERSION, Event
from ._table import Table
from ._time import Time
from ._trace import Loss, Trace, open

__version__ = VERSION
__all__ = [
    "DamageError",
    "DamageWarning",
    "Error",
    "Event",
    "Loss",
    "LossWarning",
    "Table",
    "Time",
    "Trace",
    "TraceWarning",
    "compat",
    "open",
]
del VERSION
