"""Loads each distinct kernel once, and keeps it while an executable uses it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Protocol
from weakref import WeakValueDictionary

from graphnet.codegen.cache import key_of
from graphnet.codegen.llvm.kernel import KernelBuilder, Setting
from graphnet.codegen.llvm.module import Module, ObjectCode, object_code


class Description(Protocol):
    """All that a kernel does, as a frozen value. Its `repr` is the kernel's key in the cache."""

    def generate(self, setting: Setting) -> KernelBuilder: ...


class Recipe(NamedTuple):
    """All that is needed to generate one kernel."""

    description: Description
    setting: Setting

    @property
    def kind(self) -> str:
        return type(self.description).__name__.lower()

    def generate(self) -> KernelBuilder:
        return self.description.generate(self.setting)


@dataclass(frozen=True)
class Foreign:
    """A kernel that lays data out for another processor, to be run on this one."""

    recipe: Recipe

    def generate(self, setting: Setting) -> KernelBuilder:
        return self.recipe.generate()


@dataclass(frozen=True, eq=False)
class LoadedKernel:
    address: int
    module: Module  # keeps the code alive


_in_use: WeakValueDictionary[Recipe, LoadedKernel] = WeakValueDictionary()


def named(recipes: Iterable[Recipe]) -> dict[str, Recipe]:
    return {f"{recipe.kind}{n}": recipe for n, recipe in enumerate(dict.fromkeys(recipes))}


def compiled(recipes: Iterable[Recipe]) -> dict[Recipe, LoadedKernel]:
    """Loads each recipe's kernel, and compiles those that are not cached.

    They are compiled one at a time, so Ctrl-C and a fork wait for one kernel at most.
    """
    known = {recipe: _in_use.get(recipe) for recipe in recipes}
    found = {recipe: kernel for recipe, kernel in known.items() if kernel}
    if missing := {recipe: _object_of(recipe) for recipe in known if recipe not in found}:
        [target] = {recipe.setting.target for recipe in missing}
        objects = dict(missing.values())
        module = Module(objects.values(), objects, target)
        for recipe, (symbol, _) in missing.items():
            found[recipe] = _in_use[recipe] = LoadedKernel(module.addresses[symbol], module)
    return found


def _object_of(recipe: Recipe) -> tuple[str, ObjectCode]:
    key = key_of(recipe)
    symbol = f"{recipe.kind}_{key[:16]}"
    return symbol, object_code(key, lambda: {symbol: recipe.generate()}, recipe.setting.target)
