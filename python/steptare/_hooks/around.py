"""Hooks that are written as one generator around a call. They share one tap."""

import inspect
import types
import weakref
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any

from steptare._hooks.faults import report_fault
from steptare._hooks.taps import make_tap


@dataclass
class Call:
    """A call that is about to be made. A hook may replace its arguments."""

    function: Callable[..., Any]
    args: list[Any]
    kwargs: dict[str, Any]

    def get(self, position: int, name: str) -> Any:
        return self.args[position] if position < len(self.args) else self.kwargs[name]

    def replace(self, position: int, name: str, value: object) -> None:
        if position < len(self.args):
            self.args[position] = value
        else:
            self.kwargs[name] = value

    def find(self, name: str, default: object) -> Any:
        """An argument whose position and default a subclass may have changed."""
        bound = inspect.signature(self.function).bind_partial(*self.args, **self.kwargs)
        bound.apply_defaults()
        return self.kwargs.get(name, bound.arguments.get(name, default))


# A hook yields once, where the call is made, and is sent the result. If the call raises, the hook is closed.
Around = Generator[None, Any]
Hook = Callable[[Call], Around]


class Hooked:
    """A hook on a function, or on a method of one object. It lasts until it is removed or dropped."""

    def __init__(self, target: Callable[..., Any], hook: Hook) -> None:
        while not isinstance(target, types.MethodType | types.FunctionType) and not _tap.attach(target):
            target = target.__call__  # type: ignore[operator]
        self.target, self.hook = target, hook
        is_method = isinstance(target, types.MethodType)
        function, owner = (target.__func__, target.__self__) if is_method else (target, None)  # type: ignore[attr-defined]
        _tap.attach(function)
        self._key = id(function), id(owner)
        for key in [key for key, hooks in _hooks.items() if not any(each() for each in hooks)]:
            del _hooks[key]
        _hooks.setdefault(self._key, []).insert(0, weakref.ref(self))

    def remove(self) -> None:
        _hooks[self._key] = [each for each in _hooks.get(self._key, ()) if each() is not self]


def hook_methods(owner: object, hooks: dict[str, Hook]) -> list[Hooked]:
    """Hooks into those of the methods that `owner` has."""
    return [Hooked(method, hook) for name, hook in hooks.items() if callable(method := getattr(owner, name, None))]


def _resume(around: Around, result: object = None) -> None:
    try:
        around.send(result)
    except StopIteration:
        pass
    except Exception as error:
        report_fault(around, error)


def _before(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[list[Any], list[Around]] | None:
    values, arounds = list(args), []
    for owner in (None, *(each for each in args[:1] if each is not None)):
        for hooked in filter(None, [each() for each in _hooks.get((id(function), id(owner)), ())]):
            first = int(owner is not None)
            call = Call(hooked.target, values[first:], kwargs)
            arounds.append(hooked.hook(call))
            _resume(arounds[-1])
            values[first:] = call.args
    return ([*values, *kwargs.values()], arounds) if arounds else None


def _after(token: tuple[object, list[Around]], result: object, error: BaseException | None) -> None:
    for around in reversed(token[1]):
        _resume(around, result) if error is None else around.close()


# By the identities of the function and the object, the outermost first.
_hooks: dict[tuple[int, int], list[weakref.ref[Hooked]]] = {}
_tap = make_tap(_before, _after)
_tap.sees_inner_calls = _tap.replaces_arguments = True
