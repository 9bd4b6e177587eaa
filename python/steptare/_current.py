"""The run that a script speaks to without holding one. It is imported on first use."""

from steptare._hooks import tracing
from steptare._process import lifetime
from steptare._run import Run, _detached

_INERT = _detached("run")
tracing.prepare()


def current_run() -> Run:
    """The innermost open run, which under `steptare run` is that command's. Without one, a run that ignores all.

    What a script says through it wins over what `steptare run` infers, and the rest is still inferred.
    """
    if not tracing.active() and lifetime.script is not None:
        lifetime.script.current()
    return lifetime.innermost() or _INERT
