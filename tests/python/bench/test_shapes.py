import random

import pytest
import torch
from steptare.bench._models import _random_tensor
from steptare.bench._shapes import InputShape, parse_shape


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ("Bx3x224x224", InputShape((None, 3, 224, 224))),
        ("8, 16:torch.half", InputShape((8, 16), "float16")),
        ("128xB:long:-5..1000", InputShape((128, None), "int64", range(-5, 1000))),
        ("scalar:bool", InputShape((), "bool", range(2))),
        ("0", InputShape((0,))),
    ],
)
def test_a_shape_reads_as_written(text, shape):
    assert parse_shape(text) == shape


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "a size is missing"),
        ("8x", "a size is missing"),
        ("8x-1", "'-1' is not a size"),
        ("8x٣", "is not a size"),
        ("8x1_0", "'1_0' is not a size"),
        ("8:float33", "'float33' is not a type; give one of float32"),
        ("8:float32:0..1", "only integers take a range"),
        ("8:int64:1000", "give LOW..HIGH"),
        ("8:int64:3..3", "is empty"),
        ("8:uint8:0..257", "uint8 cannot hold"),
        ("8:int64:0..2:3", "more than the three parts"),
        ("x".join(["1"] * 65), "65 dimensions"),
        ("99999999x99999999", "no memory holds"),
        pytest.param("9" * 10_000, "is not a size", id="long"),
    ],
)
def test_a_bad_shape_is_refused_with_the_cause(text, cause):
    with pytest.raises(ValueError, match="is not an input shape") as error:
        parse_shape(text)
    assert cause in str(error.value)


def test_any_text_is_refused_in_one_short_line_or_gives_a_tensor_and_reads_back():
    draw = random.Random(1)
    seeds = ["Bx3x2", "4xB:int64:0..100", "scalar:bool:0..2", "2,2:bfloat16", "B:uint8:0..256", "3:int8:-128..128"]
    pieces = [*"xX,:B0129-. \0\n\x1bé٣\udc80", "..", "int32", "bool", "scalar", str(2**63), str(2**63 - 1), "9" * 5000]
    accepted = 0
    for _ in range(30_000):
        text = draw.choice(seeds)
        for _ in range(draw.randint(1, 3)):
            at = draw.randint(0, len(text))
            text = text[:at] + draw.choice([*pieces, ""]) + text[at + draw.choice([0, 0, 1, 3]) :]
        try:
            shape = parse_shape(text)
        except ValueError as error:
            message = str(error)
            assert "is not an input shape: " in message and message.isprintable() and len(message) < 500, text
            continue
        accepted += 1
        assert parse_shape(str(shape)) == shape, text
        if torch.Size(size or 1 for size in shape.sizes).numel() < 10_000:
            tensor = _random_tensor(shape, 2)
            assert tensor.shape == shape.for_batch(2) and tensor.dtype == getattr(torch, shape.dtype), text
            if shape.values and tensor.numel():
                assert int(tensor.min()) in shape.values and int(tensor.max()) in shape.values, text
    assert 1000 < accepted < 29_000
