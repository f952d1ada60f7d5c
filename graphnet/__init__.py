"""graphnet: a compiler for neural networks.

`__init__.pyi` lists the public names. Each is imported when it is first used.
"""

import sys
from types import ModuleType

import lazy_loader

from graphnet.collector import making_lasting_objects

_import_name, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    with making_lasting_objects():
        value = globals()[name] = _import_name(name)
    return value


class _Package(ModuleType):
    def __setattr__(self, name: str, value: object) -> None:
        # `gn.render` is a function. Importing the package of that name must not replace it.
        if not (name == "render" and isinstance(value, ModuleType)):
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package
