"""ichno, in the place of Babeltrace 1's reader."""

from . import babeltrace as babeltrace
from .babeltrace import CTFScope as CTFScope
from .babeltrace import Event as Event
from .babeltrace import FieldError as FieldError
from .babeltrace import TraceCollection as TraceCollection
from .babeltrace import TraceHandle as TraceHandle

__version__ = "1.5.11"
