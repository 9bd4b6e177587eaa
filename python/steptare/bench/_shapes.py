"""The text of --input, such as `Bx3x224x224`, `Bx128:int64:0..32000` or `scalar:bool`."""

import math
import re
from dataclasses import dataclass

_FLOATS = ("float32", "float16", "bfloat16", "float64")
# The lowest value of each, and one past the highest that torch can draw.
_INTEGERS = {
    "int64": (-(2**63), 2**63 - 1),
    "int32": (-(2**31), 2**31),
    "int16": (-(2**15), 2**15),
    "int8": (-(2**7), 2**7),
    "uint8": (0, 2**8),
    "bool": (0, 2),
}
_ALIASES = {"float": "float32", "half": "float16", "double": "float64", "long": "int64", "int": "int32"}
_MAX_DIMENSIONS = 64
_MAX_ELEMENTS = 2**48


@dataclass(frozen=True)
class InputShape:
    """One input tensor. None among `sizes` is the batch size. Integers are drawn from `values`."""

    sizes: tuple[int | None, ...]
    dtype: str = "float32"
    values: range | None = None

    def __str__(self) -> str:
        sizes = "x".join("B" if size is None else str(size) for size in self.sizes) or "scalar"
        values = "" if self.values is None else f":{self.values.start}..{self.values.stop}"
        return f"{sizes}:{self.dtype}{values}"

    def for_batch(self, batch_size: int) -> tuple[int, ...]:
        return tuple(batch_size if size is None else size for size in self.sizes)


def parse_shape(text: str) -> InputShape:
    """Raises ValueError, which says what is wrong and what would work."""
    try:
        sizes, *rest = (part.strip() for part in text.split(":"))
        if len(rest) > 2:
            raise ValueError("it has more than the three parts of SIZES:TYPE:LOW..HIGH")
        dtype = _parse_type(rest[0]) if rest else "float32"
        return InputShape(_parse_sizes(sizes), dtype, _parse_values(rest[1] if len(rest) > 1 else None, dtype))
    except ValueError as error:
        raise ValueError(f"{text[:100]!r} is not an input shape: {error}") from None


def _parse_sizes(text: str) -> tuple[int | None, ...]:
    if text == "scalar":
        return ()
    sizes: list[int | None] = []
    for word in (word.strip() for word in re.split("[xX,]", text)):
        if word in ("B", "b"):
            sizes.append(None)
        elif re.fullmatch("[0-9]{1,18}", word):
            sizes.append(int(word))
        else:
            found = f"{word[:30]!r} is not a size" if word else "a size is missing"
            raise ValueError(f"{found}; give whole numbers or B for the batch, as in Bx3x224x224")
    if len(sizes) > _MAX_DIMENSIONS:
        raise ValueError(f"it has {len(sizes)} dimensions, and torch takes at most {_MAX_DIMENSIONS}")
    if math.prod(size or 1 for size in sizes) > _MAX_ELEMENTS:
        raise ValueError("no memory holds that many elements")
    return tuple(sizes)


def _parse_type(text: str) -> str:
    name = text.removeprefix("torch.")
    name = _ALIASES.get(name, name)
    if name not in _FLOATS and name not in _INTEGERS:
        raise ValueError(f"{text[:30]!r} is not a type; give one of {', '.join([*_FLOATS, *_INTEGERS])}")
    return name


def _parse_values(text: str | None, dtype: str) -> range | None:
    if dtype in _FLOATS:
        if text is not None:
            raise ValueError(f"only integers take a range, and {dtype} values are standard normal")
        return None
    if text is None:
        return range(2)
    match = re.fullmatch(r"(-?[0-9]{1,19})\.\.(-?[0-9]{1,19})", text)
    if not match:
        raise ValueError(f"{text[:50]!r} is not a range; give LOW..HIGH, as in 0..1000 for the values 0 to 999")
    low, high = int(match[1]), int(match[2])
    if low >= high:
        raise ValueError(f"the range {text} is empty: HIGH is excluded, so it must be above LOW")
    lowest, highest = _INTEGERS[dtype]
    if low < lowest or high > highest:
        raise ValueError(f"{dtype} cannot hold {text}; stay within {lowest}..{highest}")
    return range(low, high)
