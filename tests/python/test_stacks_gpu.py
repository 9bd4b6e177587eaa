"""Several devices, Triton, CUDA graphs, MFU and the Trainer, on real GPUs."""

import gpt
import pytest
import steptare
import torch

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an accelerator")


def test_a_device_that_is_not_the_current_one_is_timed_and_no_other_gets_a_context(script):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two devices")
    script(
        """
        import gc, steptare, torch
        a = torch.rand(4096, 4096, device="cuda:1")
        with steptare.Run() as run:
            for _ in run.loop("train", range(50)):
                run.record("loss", (a @ a).mean())
        summary = run.summary()
        assert summary["train_device_busy_time"] > 0.8 * summary["train_runtime"] and run.snapshot().errors == {}
        del run
        gc.collect()
        assert not torch._C._cuda_hasPrimaryContext(0)
        """
    )


def test_tritons_compiles_and_autotuning_are_taken_off(script, tmp_path):
    pytest.importorskip("triton")
    script(
        """
        import steptare, torch, triton, triton.language as tl

        @triton.autotune([triton.Config({"block": block}) for block in (128, 256)], key=["count"])
        @triton.jit
        def double(given, out, count, block: tl.constexpr):
            at = tl.program_id(0) * block + tl.arange(0, block)
            tl.store(out + at, 2 * tl.load(given + at, mask=at < count), mask=at < count)

        x = torch.ones(1 << 20, device="cuda")
        out = x.clone()
        with steptare.Run() as run:
            for count in run.loop("train", [1 << 19] * 20 + [1 << 20] * 20):
                double[lambda meta: (triton.cdiv(count, meta["block"]),)](x, out, count)
        summary, snapshot = run.summary(), run.snapshot()
        assert out.eq(2).all() and (snapshot.detectors["triton"], snapshot.errors) == ("exact", {})
        assert snapshot.prefixes["train"].steady_steps == 38
        assert summary["train_runtime"] < 0.2 * summary["train_jit_compilation_time"], summary
        """,
        TRITON_CACHE_DIR=str(tmp_path / "cache"),
    )


def test_recording_a_cuda_graph_for_each_size_takes_no_real_work_into_tare():
    torch.compiler.reset()
    weight = torch.rand(8192, 8192, device="cuda")
    compiled = torch.compile(lambda x: (x @ weight).relu(), mode="reduce-overhead", dynamic=True)
    batches = [torch.rand(8192 + size, 8192, device="cuda") for size in range(6)] * 3
    with steptare.Run() as run:
        for prefix in ("cold", "warm"):
            for batch in run.loop(prefix, batches):
                compiled(batch)
    assert run.summary()["cold_compiles"] > 6 > run.summary()["warm_compiles"] == 0
    assert run.summary()["cold_runtime"] > 0.95 * run.summary()["warm_runtime"]


def test_a_call_of_torch_compile_in_each_step_leaves_the_device_timed():
    torch.compiler.reset()
    a = torch.rand(8192, 8192, device="cuda")
    with steptare.Run() as run:
        for _ in run.loop("train", range(40)):
            torch.compile(lambda x: x @ x, backend="eager")(a)
    assert run.summary()["train_device_busy_time"] > 0.8 * run.summary()["train_runtime"]


@pytest.mark.parametrize("compiled", [False, True])
def test_flops_and_the_peak_are_found(compiled):
    torch.compiler.reset()
    model = gpt.Gpt().cuda()
    call, text = torch.compile(model, backend="aot_eager") if compiled else model, torch.zeros(8, 128).long().cuda()
    with steptare.Run(flops="auto") as run:
        for _ in run.loop("train", range(5)):
            with torch.autocast("cuda", torch.float16):
                loss = call(text)
            loss.backward()
    peak = steptare._core.peak_flops_per_second(torch.cuda.get_device_name(), "float16")
    print(f"\n{torch.cuda.get_device_name()}: a peak of {peak}")
    assert run.summary()["train_flops"] == pytest.approx(5 * gpt.usual_flops(model, 8, 128), rel=0.03)
    assert run.snapshot().peak_flops_per_second == peak


def test_a_fetch_that_waits_for_the_device_is_not_blamed_on_the_loader(tmp_path, script):
    a = torch.rand(8192, 8192, device="cuda")
    with steptare.Run(log_dir=tmp_path / "log") as run:
        for _ in run.loop("train", (torch.ones(8).to("cuda") for _ in range(40))):
            a @ a
    assert run.summary()["train_data_wait_time"] > 0.5 * run.summary()["train_runtime"]
    report = script("import subprocess; subprocess.run(['steptare', 'report', 'log'], check=True)").stdout
    assert "waited for data" not in report
