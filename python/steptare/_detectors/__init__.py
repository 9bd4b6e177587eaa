"""The compile detectors that `watch` names."""

from collections.abc import Callable, Iterable

from steptare import _arguments, _core
from steptare._detectors import jax, torch_compile, torchscript

type Stop = Callable[[], object]

_STARTERS: dict[str, Callable[[_core.Run], Stop]] = {
    "torch_compile": torch_compile.watch,
    "jax": jax.watch,
    "torchscript": torchscript.watch,
}


def choose(watch: object) -> list[Callable[[_core.Run], Stop]]:
    """What starts each detector that is asked for. With "auto", one whose framework is not installed says nothing."""
    if watch is None:
        return []
    wanted = f"'auto', or a list of any of {', '.join(map(repr, _STARTERS))}"
    if not isinstance(watch, Iterable):
        raise _arguments.wrong_type("watch", watch, wanted)
    starters = []
    for name in [watch] if isinstance(watch, str) else watch:
        if not isinstance(name, str):
            raise _arguments.wrong_type("an entry of watch", name, wanted)
        if name == "auto":
            starters += [module.watch for module in (torch_compile, jax) if module.detector.installed()]
        elif name in _STARTERS:
            starters.append(_STARTERS[name])
        else:
            raise ValueError(f"watch has {name!r}: give {wanted}")
    return list(dict.fromkeys(starters))
