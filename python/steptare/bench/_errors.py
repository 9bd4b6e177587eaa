"""Failures whose message says it all, so that they are shown without a traceback."""


class CaseError(Exception):
    """This case cannot run, though another may."""

    cause = "case"


class InputsError(CaseError):
    """The model does not take inputs of the shapes or types given."""

    cause = "inputs"


class ModelError(CaseError):
    """The model cannot be had or used in any case."""

    cause = "model"


def one_line(error: BaseException) -> str:
    """What went wrong, from an error that may run to pages."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    if not lines:
        return type(error).__name__
    # TorchScript gives its traceback first, and the cause last.
    if any(line.startswith("Traceback of TorchScript") for line in lines):
        return lines[-1]
    text = " ".join(lines[:2]) if lines[0].endswith(":") else lines[0]
    return text if isinstance(error, CaseError) else f"{type(error).__name__}: {text}"
