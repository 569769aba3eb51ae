"""ichno, in the place of Babeltrace 1's reader."""

from . import babeltrace as babeltrace
from . import declarations as _declarations

__version__ = "1.5.11"

for _module in (_declarations, babeltrace):
    for _name, _class in list(vars(_module).items()):
        if isinstance(_class, type) and _class.__module__ == _module.__name__:
            globals()[_name] = _class
            # Scripts find each class in both places.
            setattr(babeltrace, _name, _class)
