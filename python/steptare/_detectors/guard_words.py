"""Says in words why a guard of torch.compile failed. It reads torch's own text, and keeps one that it does not know."""

import ast
import inspect
import re
import reprlib
from collections.abc import Mapping
from typing import Any

from steptare._hooks import faults

_TENSOR = r"(?:expected type of |tensor )'(?P<name>.+?)' "
_CHANGE = r"expected (?P<old>.+?), actual (?P<new>.+?)(?:\. Guard .*|\. See .*)?"
_CHANGE_AT = r"at index (?P<at>\d+)\. " + _CHANGE
_WORDS = {
    _TENSOR + r"size mismatch " + _CHANGE_AT: "{name} changed in dimension {at} from {old} to {new}",
    _TENSOR + r"stride mismatch " + _CHANGE_AT: "{name} changed its stride {at} from {old} to {new}",
    _TENSOR + r"rank mismatch\. " + _CHANGE: "{name} changed its number of dimensions from {old} to {new}",
    _TENSOR + r"dtype mismatch\. " + _CHANGE: "{name} changed its type from {old} to {new}",
    _TENSOR + r"requires_grad mismatch\. expected requires_grad=1.*": "{name} changed requires_grad from True to False",
    _TENSOR + r"requires_grad mismatch\. expected requires_grad=0.*": "{name} changed requires_grad from False to True",
    _TENSOR + r"dispatch key set mismatch.*": "{name} changed its device, or whether autocast or inference mode is on",
    r"GLOBAL_STATE changed: (?P<what>.+?) *": "a global setting changed: {what}",
    r"len\((?P<name>.+)\) == (?P<old>\d+)": "{name} changed its length from {old}{to_length}",
    r"(?P<name>\S+) (?:==|is) (?P<old>-?[\d.e+-]+|'.*'|True|False|None)": "{name} changed from {old}{to}",
    r"___as_tensor\((?P<name>\S+)\)\.item\(\) == (?P<old>\S+)": "{name} changed from {old}{to}",
    r"___check_type_id\((?P<name>.+?), \d+\)(?:, type=.*)?": "{name} changed its type{to_type}",
    r"___check_obj_id\((?P<name>.+?), \d+\)(?:, type=.*)?": "{name} is another object{now}",
}
_MISSING = object()


def in_words(reason: str, local: Mapping[str, Any], outer: Mapping[str, Any], model: str = "") -> str:
    """`model` names a module that torch calls through a wrapper of its own, whose variables are `fn` and `args`."""
    guard = re.sub(r"^!?[\d/]+: ", "", reason.partition("\n")[0])
    guard = re.split(r"\s{2,}# ", guard)[0].strip()
    for pattern, words in _WORDS.items():
        if found := re.fullmatch(pattern, guard):
            parts = found.groupdict()
            value = _look_up(parts["name"], {"G": outer, **local}) if "name" in parts else _MISSING
            return words.format(**parts | {"name": _readable(parts.get("name", ""), model)}, **_about(value))
    return _readable(guard, model)


def _about(value: Any) -> dict[str, str]:
    plain = reprlib.repr(value) if type(value) in (bool, int, float, str, type(None)) else ""
    return {
        "to": plain and f" to {plain}",
        "now": plain and f", now {plain}",
        "to_length": f" to {len(value)}" if type(value) in (list, tuple, dict, set) else "",
        "to_type": "" if value is _MISSING else f" to {type(value).__name__}",
    }


def _readable(name: str, model: str) -> str:
    name = re.sub(r"\._modules\['(\d+)'\]", r"[\1]", name)
    name = re.sub(r"\._(?:modules|parameters|buffers)\['(\w+)'\]", r".\1", name)
    name = re.sub(r"\bG\['(\w+)'\]", r"\1", name)
    name = re.sub(r"___stack\d+", "a value from before the graph break", name)
    return re.sub(r"^fn\b", model, re.sub(r"^args\[(\d+)\]", r"input \1", name)) if model else name


def _look_up(path: str, names: Mapping[str, Any]) -> Any:
    """It runs none of the job's code."""

    def value_of(node: ast.expr) -> Any:
        match node:
            case ast.Name(name):
                return names[name]
            case ast.Attribute(owner, name) if (of := value_of(owner)) is not _MISSING:
                return _MISSING if hasattr(type(found := inspect.getattr_static(of, name)), "__get__") else found
            case ast.Subscript(owner, ast.Constant(key)):
                of = value_of(owner)
                for kind in (dict, list, tuple):
                    if issubclass(type(of), kind):
                        return kind.__getitem__(of, key)  # type: ignore[index]
        return _MISSING

    try:
        return value_of(ast.parse(path, mode="eval").body)
    except (SyntaxError, LookupError, AttributeError, TypeError) as error:
        faults.pass_on(error)
        return _MISSING
