"""Editors show docstrings, so everything that the package offers needs one."""

import inspect
from functools import cached_property

import graphnet as gn
from graphnet import estimators


def is_ours(thing):
    return (getattr(thing, "__module__", None) or "").startswith("graphnet")


def public_things():
    yield from ((name, getattr(gn, name)) for name in gn.__all__)
    for module in gn.math, gn.templates, gn.testing, gn.timing, estimators:
        for name, thing in vars(module).items():
            if not name.startswith("_") and getattr(thing, "__module__", "") == module.__name__:
                yield f"{module.__name__}.{name}", thing


def members(cls):
    """Its public methods and properties, with those that it inherits within graphnet."""
    for name in dir(cls):
        member = inspect.getattr_static(cls, name)
        function = member.func if isinstance(member, cached_property) else member
        function = getattr(function, "fget", None) or getattr(function, "__func__", function)
        if not name.startswith("_") and inspect.isfunction(function) and is_ours(function):
            yield name, inspect.getdoc(getattr(cls, name))


def has_own_docstring(thing):
    """A dataclass or a named tuple makes one up from its signature."""
    made_up = f"{getattr(thing, '__name__', '')}("
    return bool(thing.__doc__) and not thing.__doc__.startswith(made_up)


def test_every_public_class_function_and_method_has_a_docstring():
    lacking = []
    for name, thing in public_things():
        if callable(thing):
            lacking += [name] if is_ours(thing) and not has_own_docstring(thing) else []
        if inspect.isclass(thing):
            lacking += [f"{name}.{each}" for each, doc in members(thing) if not doc]
    assert not lacking, " ".join(lacking)
