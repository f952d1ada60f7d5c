"""Compiles each distinct kernel once, and keeps it while an executable uses it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Protocol
from weakref import WeakValueDictionary

from graphnet.codegen.llvm.kernel import KernelBuilder, Setting
from graphnet.codegen.llvm.module import Module


class Description(Protocol):
    """All that a kernel does, as a value that can be hashed."""

    def generate(self, setting: Setting) -> KernelBuilder: ...


class Recipe(NamedTuple):
    description: Description
    setting: Setting

    def generate(self) -> KernelBuilder:
        return self.description.generate(self.setting)


@dataclass(frozen=True, eq=False)
class Compiled:
    address: int
    module: Module  # keeps the code alive


_in_use: WeakValueDictionary[Recipe, Compiled] = WeakValueDictionary()


def named(recipes: Iterable[Recipe]) -> dict[str, Recipe]:
    distinct = enumerate(dict.fromkeys(recipes))
    return {f"{type(each.description).__name__.lower()}{n}": each for n, each in distinct}


def compiled(recipes: Iterable[Recipe]) -> dict[Recipe, Compiled]:
    known = {recipe: _in_use.get(recipe) for recipe in recipes}
    found = {recipe: kernel for recipe, kernel in known.items() if kernel}
    if missing := named(recipe for recipe in known if recipe not in found):
        [target] = {recipe.setting.target for recipe in missing.values()}
        module = Module({name: recipe.generate() for name, recipe in missing.items()}, target)
        for name, recipe in missing.items():
            found[recipe] = _in_use[recipe] = Compiled(module.address(name), module)
    return found
