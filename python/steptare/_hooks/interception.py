"""Runs our code around another library's calls, such that no fault of ours reaches the caller."""

import inspect
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any

from steptare import _core
from steptare._hooks import faults

_reported: set[tuple[str, type]] = set()


def warn(message: str) -> None:
    # Not `warnings.warn`, which a filter can turn into an exception.
    _core.log("warning", message)


def report_fault(where: object, error: Exception) -> None:
    faults.pass_on(error)
    name = getattr(where, "__qualname__", type(where).__name__)
    if (name, type(error)) not in _reported:
        _reported.add((name, type(error)))
        warn(f"{name} failed with {error!r}; the job goes on, but its figures may be incomplete (said once)")


def guarded[**P](function: Callable[P, None]) -> Callable[P, None]:
    """Makes a function report its faults instead of raising them."""

    @faults.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> None:
        try:
            function(*args, **kwargs)
        except Exception as error:
            report_fault(function, error)

    return call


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


def call_within(hook: Hook, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    call = Call(function, list(args), kwargs)
    around = hook(call)
    _resume(hook, around.send, None)
    try:
        result = function(*call.args, **call.kwargs)
    except BaseException:
        _resume(hook, around.close)
        raise
    _resume(hook, around.send, result)
    return result


def _resume(hook: Hook, method: Callable[..., object], *args: object) -> None:
    try:
        method(*args)
    except StopIteration:
        pass
    except Exception as error:
        report_fault(hook, error)


class WrappedMethod:
    """Stands in for a method of one object. A copy or a pickle of that object has the plain method."""

    def __init__(self, owner: object, name: str, hook: Hook) -> None:
        self.__wrapped__: Callable[..., Any] = getattr(owner, name)
        self.__name__ = name
        self.__doc__ = self.__wrapped__.__doc__
        self._owner = owner
        self._shadows_attribute = name in vars(owner)
        self._hook: Hook | None = hook
        setattr(owner, name, self)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._hook is None:
            return self.__wrapped__(*args, **kwargs)
        return call_within(self._hook, self.__wrapped__, *args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return _itself, (self.__wrapped__,)

    def remove(self) -> None:
        """Wrappers may be removed in any order: one that is under another waits there, idle."""
        self._hook = None
        attributes = vars(self._owner)
        while isinstance(top := attributes.get(self.__name__), WrappedMethod) and top._hook is None:
            if top._shadows_attribute:
                attributes[self.__name__] = top.__wrapped__
            else:
                del attributes[self.__name__]


def _itself[T](value: T) -> T:
    return value


def wrap_methods(owner: object, hooks: dict[str, Hook]) -> list[WrappedMethod]:
    """Wraps those of the methods that `owner` has."""
    return [WrappedMethod(owner, name, hook) for name, hook in hooks.items() if callable(getattr(owner, name, None))]


def patch(owner: object, name: str, hook: Hook) -> None:
    """Wraps a function of a module or a class, for good."""
    original = getattr(owner, name)

    @faults.wraps(original)
    def call(*args: Any, **kwargs: Any) -> Any:
        return call_within(hook, original, *args, **kwargs)

    setattr(owner, name, call)


class StandIn:
    """Passes for another object, in `isinstance` too. Subclasses add what they intercept."""

    def __init__(self, original: Any) -> None:
        vars(self)["_original"] = original

    @property  # type: ignore[misc]
    def __class__(self) -> type[Any]:
        return self._original.__class__  # type: ignore[no-any-return]

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self)["_original"], name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._original, name, value)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return _itself, (self._original,)
