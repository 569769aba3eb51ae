"""The one component that there is, and refusals for the rest."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import NoReturn

CTF_SOURCE = SimpleNamespace(name="fs")


class ComponentClassType:
    SOURCE = 1
    FILTER = 2
    SINK = 4


def refuse(what: str) -> NoReturn:
    raise NotImplementedError(
        f"{what} is not supported: this bt2 is ichno's, which has no graphs or plugins\n"
        "  it reads CTF traces through TraceCollectionMessageIterator"
    )


def refusing(what: str) -> Callable[..., NoReturn]:
    return lambda *_arguments, **_options: refuse(what)


class _Plugin:
    name = "ctf"

    @property
    def source_component_classes(self) -> dict[str, object]:
        return {"fs": CTF_SOURCE}

    def __getattr__(self, name: str) -> NoReturn:
        refuse(f"the ctf plugin's {name}")


def find_plugin(name: str, *_arguments: object, **_options: object) -> _Plugin:
    return _Plugin() if name == "ctf" else refuse(f"the plugin {name!r}")
