import sys
import zipfile

import pytest
import torch
from steptare.bench import _models
from steptare.bench._errors import ModelError
from steptare.bench._source import find_function

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    linear = torch.nn.Linear(4, 2)
    torch.jit.script(linear).save(folder / "script.pt")
    torch.save(linear.state_dict(), folder / "weights.pt")
    torch.export.save(torch.export.export(linear, (torch.ones(2, 4),)), folder / "exported.pt2")
    (folder / "cut.pt").write_bytes((folder / "script.pt").read_bytes()[:500])
    (folder / "empty.pt").touch()
    (folder / "text.pt").write_text("version https://git-lfs")
    (folder / "model.py").touch()
    with zipfile.ZipFile(folder / "hollow.pt", "w") as archive:
        archive.writestr("hollow/constants.pkl", "")
    return folder


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("missing.pt", "No such file"),
        ("missing.py:make", "No such file"),
        (".", "is not a file"),
        ("empty.pt", "is empty"),
        ("text.pt", "is not a zip archive"),
        ("cut.pt", "cut short"),
        ("weights.pt", "keeps weights and no code"),
        ("exported.pt2", "has not been compiled"),
        ("model.py", "write it as file.py:function"),
        ("model.py:make --input=4", "returns its own inputs"),
        ("model.py:make --mode=aoti", "aoti does not apply to a Python module"),
        ("model.py:make --mode=fast", "'fast' is not one of eager"),
        ("model.py:make --mode=torchscript --sharding=fully_sharded", "use eager or compile"),
        ("model.py:make --batch-size=8,0", "'0' is not a whole number"),
        ("model.py:make --world-size=1000", "a world size is 1000"),
        ("model.py:make --seconds=nan", "not a number of seconds"),
        ("model.py:make --log-dir=empty.pt/logs", "cannot write run logs"),
        ("script.pt", "needs the shape of each input"),
        ("script.pt --input=4y4", "'4y4' is not a size"),
        ("script.pt --input=2x4 --batch-size=8", "write B for the batch"),
        ("script.pt --input=Bx4 --mode=compile", "use eager or torchscript"),
        ("script.pt --input=Bx4 --sharding=fully_sharded", "cannot fully shard"),
        ("hollow.pt --input=Bx4", "cannot load 'hollow.pt'"),
    ],
)
def test_bad_input_gets_status_2_and_the_cause(bench, files, monkeypatch, arguments, cause):
    monkeypatch.chdir(files)
    status, cases, error = bench(*arguments.split())
    assert (status, cases) == (2, {})
    assert cause in error.splitlines()[-1]


def test_a_shape_that_the_model_refuses_is_bad_input(bench, files):
    status, cases, _ = bench(files / "script.pt", "--input=Bx5", "--mode=eager", "--task=inference")
    assert status == 2
    assert "failed on [8, 5] torch.float32: RuntimeError: mat1 and mat2" in cases["eager-inference-w1"]["error"]


ELSEWHERE = """
def make():
    from torch._subclasses import FakeTensorMode
    with FakeTensorMode():
        module = nn.Module()
        module.register_buffer("scale", torch.empty(4, device="cuda:0"))
    return module, ()
"""


@pytest.mark.parametrize(
    ("source", "batch_size", "cause"),
    [
        ("import absent", None, "importing .* failed: ModuleNotFoundError"),
        ("def maker(): ...", None, "no function make: did you mean maker"),
        ("def make(): return nn.ReLU()", None, r"returned ReLU: it must return \(module, inputs\)"),
        ("def make(): ...", 4, "cannot be given a batch size"),
        ("def make(): return nn.ReLU(), torch.ones(1, device='meta')", None, "make the inputs on the CPU"),
        (ELSEWHERE, None, "'scale' is on cuda:0: .* never holds two copies"),
    ],
    ids=["import", "name", "result", "batch", "meta", "elsewhere"],
)
def test_a_bad_factory_is_refused_with_the_cause(factory, monkeypatch, source, batch_size, cause):
    monkeypatch.setattr("sys.argv", [])
    monkeypatch.syspath_prepend("")
    try:
        with pytest.raises(ModelError, match=cause):
            _models.from_factory(find_function(factory(source)), batch_size)
    finally:
        del sys.modules["model"]
