"""flops="auto" and the peak, on real models."""

import json
import random
import subprocess
import sys
import types
from pathlib import Path

import gpt
import pytest
import steptare
import torch
from steptare import _core
from steptare._flops import counting, peak
from torch import nn
from torch._dynamo.testing import CompileCounter
from torch.utils.checkpoint import checkpoint


def train(model, batches, call=None, **options):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with steptare.Run(**{"flops": "auto", **options}) as run:
        for batch in run.loop("train", batches):
            optimizer.zero_grad()
            (model if call is None else call)(batch).sum().backward()
            optimizer.step()
    assert run.snapshot().errors == {}
    return run.summary()


def texts(*lengths):
    return [torch.randint(gpt.WORDS, (4, length)) for length in lengths]


@pytest.fixture
def counts(monkeypatch, clock):
    """Each count takes 10 s."""
    made, count = [], counting.count
    monkeypatch.setattr(counting, "count", lambda *call: (clock.advance(10), made.append(call), count(*call))[2])
    return made


@pytest.mark.parametrize("how", ["eager", "module", "in place", "function", "blocks"])
def test_a_gpt_is_within_3_percent_of_the_usual_formula_and_nothing_else_changes(how):
    def job(**options):
        torch.compiler.reset()
        torch.manual_seed(0)
        random.seed(0)
        model, graphs, hooked = gpt.Gpt(), CompileCounter(), []
        call = {"module": torch.compile(model, backend=graphs)}.get(how)
        if how == "function":
            call = torch.compile(lambda text: model(text) * 2, backend=graphs)
        for part in {"in place": [model], "blocks": model.blocks}.get(how, ()):
            part.compile(backend=graphs)
        if how == "eager":
            model.head.register_forward_hook(lambda *_: hooked.append(random.random()))
        summary = train(model, texts(32, 32, 48, 64), call, **options)
        state = [each.tolist() for each in (*model.parameters(), torch.get_rng_state())]
        return summary, model, (graphs.frame_count, graphs.op_count, hooked, state)

    summary, model, outcome = job()
    assert outcome == job(flops=None, watch=[])[2]
    usual = sum(gpt.usual_flops(model, 4, length) for length in (32, 32, 48, 64))
    assert summary["train_flops"] == pytest.approx(usual, rel=0.03)
    assert "train_flops_doubt" not in summary


def test_counting_needs_nothing_that_python_3_10_lacks(warnings_of_python_3_10):
    # One product of 2 * 2 * 4 * 3, and the same again for the weight's gradient.
    assert train(nn.Linear(4, 3), [torch.ones(2, 4)])["train_flops"] == 96


def test_each_shape_is_counted_once_as_prepare_and_a_parabola_gives_further_lengths(clock, counts):
    model = gpt.Gpt()
    summary = train(model, texts(8, 8, 9, 8, 10, 11, 12, *range(13, 40)), clock=clock)
    assert (len(counts), summary["train_model_preparation_time"], summary["train_runtime"]) == (5, 50, 0)
    assert summary["train_flops"] == sum(counting.count(model, (each,), {}) for each in texts(8, 8, *range(8, 40)))


class Net(nn.Module):
    def __init__(self, forward):
        super().__init__()
        self.first, self.second, self.run = nn.Linear(3, 5), nn.Linear(5, 7), forward

    def forward(self, x):
        return self.run(self, x)


# Of a batch of two. The first layer's input needs no gradient.
FIRST, SECOND = 2 * 2 * 3 * 5, 2 * 2 * 5 * 7
BOTH = 2 * FIRST + 3 * SECOND


def without_gradients(net, x):
    with torch.no_grad():
        x = net.first(x)
    return net.second(x)


@pytest.mark.parametrize(
    ("forward", "flops"),
    [
        (lambda net, x: net.second(net.first(x)), BOTH),
        (without_gradients, FIRST + 2 * SECOND),
        (lambda net, x: checkpoint(net.second, net.first(x), use_reentrant=False), BOTH),
        (lambda net, x: checkpoint(net.second, net.first(x), use_reentrant=True), BOTH),
        (lambda net, x: net.second(net.first(x)) if torch.rand([]) < 2 and torch.arange(3).max() == 2 else x, BOTH),
    ],
)
def test_backward_counts_where_gradients_flow_and_recomputing_does_not(forward, flops):
    assert train(Net(forward), [torch.ones(2, 3)])["train_flops"] == flops


def test_convolutions_recurrent_layers_and_torchs_transformer_are_counted():
    convolutions = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4, momentum=None), nn.Conv2d(4, 2, 1))
    assert train(convolutions, [torch.rand(2, 3, 7, 7)])["train_flops"] == 2 * 2 * 25 * (2 * 27 * 4 + 3 * 4 * 2)
    assert convolutions[1].num_batches_tracked == 1
    for kind, gates in ((nn.LSTM, 4), (nn.GRU, 3)):
        layer, x = kind(8, 8), torch.rand(50, 2, 8, requires_grad=True)
        flops = train(layer, [x], lambda x, layer=layer: layer(x)[0])["train_flops"]
        assert flops == pytest.approx(3 * 2 * 100 * gates * 8 * 16, rel=0.01)
    layer, x = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), torch.rand(2, 5, 8, requires_grad=True)
    assert train(layer, [x])["train_flops"] == 10 * (6 * (4 * 8 * 8 + 2 * 8 * 16) + 12 * 8 * 5)


def test_a_forward_that_others_have_wrapped_reaches_the_twin_alone():
    """As TRL's chunked loss does, under accelerate's mixed precision."""
    from accelerate.utils import convert_outputs_to_fp32

    net = Net(None)
    second = net.second
    net.forward = types.MethodType(convert_outputs_to_fp32(lambda self, x: second(self.first(x))), net)
    assert train(net, [torch.ones(2, 3)])["train_flops"] == BOTH


def test_a_call_that_no_backward_follows_is_no_work_and_stated_flops_win():
    net = Net(lambda net, x: net.second(net.first(x)))
    assert train(net, [torch.ones(2, 3)], lambda x: (net(x).sum().item(), net(x))[1])["train_flops"] == BOTH
    stating = lambda x: (steptare.current_run().add(flops=1000), net(x))[1]  # noqa: E731
    assert train(net, [torch.ones(2, 3)] * 2, stating)["train_flops"] == 2000


CALLS = torch.zeros((), dtype=torch.long)


@pytest.mark.parametrize(
    ("act", "why"),
    [
        (lambda x: x.sum().item(), "DataDependentOutputException"),
        (lambda x: x.data_ptr(), "data pointer"),
        (lambda x: CALLS.add_(1), "changes a tensor"),
    ],
)
def test_what_cannot_be_counted_is_left_out_and_said_once(capfd, act, why):
    CALLS.zero_()
    summary = train(Net(lambda net, x: (act(x), net.first(x))[1]), [torch.ones(2, 3), torch.ones(3, 3)])
    assert "train_flops" not in summary and CALLS.item() in (0, 2)
    (warning,) = [line for line in capfd.readouterr().err.splitlines() if "cannot be counted" in line]
    assert why in warning


def test_a_count_that_lacks_a_part_is_marked():
    net = Net(lambda net, x: net.second(net.first(x)))
    summary = train(net, [torch.ones(2, 3)], lambda x: net.forward(x), peak_flops_per_second=1e9)
    assert (summary["train_flops_doubt"], summary["train_mfu_doubt"]) == (1, 1)
    assert "`forward` was called directly" in str(summary)


def test_a_bad_option_is_refused():
    with pytest.raises(ValueError, match=r"flops is 5: give 'auto'"):
        steptare.Run(flops=5)


def test_an_unchanged_script_gets_its_flops_in_its_own_steps(tmp_path):
    (tmp_path / "train.py").write_text(
        f"import sys; sys.path.append({str(Path(gpt.__file__).parent)!r})\n"
        "import gpt, torch\n"
        "model = gpt.Gpt()\n"
        "optimizer = torch.optim.SGD(model.parameters(), lr=0.1)\n"
        "for _ in range(5):\n"
        "    model(torch.zeros(4, 32, dtype=torch.long)).backward()\n"
        "    optimizer.step()\n"
        "with torch.no_grad():\n"
        "    model.eval()(torch.zeros(4, 16, dtype=torch.long))\n"
    )
    command = [sys.executable, "-m", "steptare", "run", "--flops", "auto", "--json", "out.json", "train.py"]
    subprocess.run(command, cwd=tmp_path, check=True)
    summary = json.loads((tmp_path / "out.json").read_text())
    assert (summary["train_steps"], summary["train_samples"], summary["eval_samples"]) == (5, 20, 4)
    assert summary["train_flops"] == 5 * counting.count(gpt.Gpt(), tuple(texts(32)), {})
    assert summary["train_steady_flops_per_second"] / summary["train_steady_steps_per_second"] == pytest.approx(
        summary["train_flops"] / 5
    )
    assert summary["train_model_preparation_time"] > 0 and "train_mfu" not in summary


@pytest.mark.parametrize(
    ("name", "kind", "teraflops"),
    [
        ("NVIDIA H100 80GB HBM3", "bfloat16", 989.4),
        ("NVIDIA H100 PCIe", "bfloat16", 756),
        ("NVIDIA H100 NVL", "tf32", 417.5),
        ("NVIDIA A100-SXM4-80GB", "float32", 19.5),
        ("NVIDIA A100 80GB PCIe", "float16", 312),
        ("NVIDIA L40S", "float16", 362),
        ("NVIDIA L4", "float16", 121),
        ("Tesla V100-SXM2-16GB", "tf32", 15.7),
        ("AMD Instinct MI300X", "bfloat16", 1307.4),
        ("Tesla T4", "bfloat16", None),
        ("NVIDIA A10G", "float16", 70),
        ("AMD Instinct MI300X VF", "bfloat16", 1307.4),
        ("NVIDIA GH200 144G HBM3e", "bfloat16", 990),
        ("NVIDIA B300 SXM6 AC", "bfloat16", 2250),
        ("NVIDIA RTX 6000 Ada Generation", "bfloat16", 364),
        ("NVIDIA RTX PRO 6000 Blackwell Server Edition", "bfloat16", 503.8),
        ("NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition", "bfloat16", None),
        ("NVIDIA H20", "tf32", None),
        ("NVIDIA A100-SXM4-40GB MIG 1g.5gb", "float16", None),
        ("NVIDIA GeForce RTX 4090 Laptop GPU", "float16", None),
        ("", "float16", None),
    ],
)
def test_the_peak_is_the_makers_dense_figure_and_an_unknown_device_has_none(name, kind, teraflops):
    assert _core.peak_flops_per_second(name, kind) == (teraflops and teraflops * 1e12)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(("how", "teraflops"), [("plain", 19.5), ("tf32", 156), ("autocast", 312), ("given", 1)])
def test_the_peak_is_for_the_type_that_the_products_are_computed_in(monkeypatch, how, teraflops, compiled):
    def forward(net, x):
        with torch.autocast("cpu", enabled=how == "autocast"):
            return net.second(net.first(x)).float()

    monkeypatch.setattr(peak, "device_name", lambda torch, device: "NVIDIA A100-SXM4-80GB")
    monkeypatch.setattr(torch.backends.cuda.matmul, "fp32_precision", "tf32" if how == "tf32" else "none")
    torch.compiler.reset()
    net = torch.compile(Net(forward), backend="aot_eager") if compiled else Net(forward)
    summary = train(net, [torch.ones(2, 3)] * 2, peak_flops_per_second=1e12 if how == "given" else None)
    assert summary["train_flops_per_second"] / summary["train_mfu"] == pytest.approx(teraflops * 1e12)


def test_the_peak_under_data_parallel_is_of_every_device_that_it_gathers_from():
    class Gather(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.input_gpus = (0, 1, 2)
            return x.clone()

        @staticmethod
        def backward(ctx, gradient):
            return gradient

    assert "input_gpus" in torch.nn.parallel._functions.Gather.forward.__code__.co_names
    devices, _ = peak._computed_in(torch, [Gather.apply(torch.nn.Linear(2, 2)(torch.ones(2))).sum()])
    assert {device.index for device in devices} == {None, 0, 1, 2}
