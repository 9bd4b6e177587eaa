"""One real AOTInductor package, from Python and from C++."""

import json

import pytest
import torch


class Shift(torch.nn.Module):
    def forward(self, x):
        return x + 1


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    exported = torch.export.export(Shift(), (torch.ones(8, 4),))
    # The quickest build: no vector instructions to probe for, and no header to precompile.
    quick = {"cpp.vec_isa_ok": False, "aot_inductor.precompile_headers": False}
    path = tmp_path_factory.mktemp("package") / "shift.pt2"
    return torch._inductor.aoti_compile_and_package(exported, package_path=str(path), inductor_configs=quick)


def test_a_package_runs_at_its_own_batch_size_and_refuses_another(bench, package):
    status, cases, progress = bench(package, "--input=Bx4", "--batch-size=2,8")
    assert status == 1
    refused, ran = cases["aoti-inference-b2-w1"], cases["aoti-inference-b8-w1"]
    assert "the first step failed on [2, 4]" in refused["error"] and "expected: 8" in progress
    assert ran["cold_compile_seconds"] > 0 and ran["steady_step_seconds"]["count"] == 10


def test_a_package_cannot_be_trained(bench, package):
    status, _, error = bench(package, "--input=Bx4", "--task=training")
    assert status == 2 and "has no backward pass" in error


def test_a_package_runs_from_cpp(program, package):
    done = program("tests/toolkit/bench/scenarios", "package", package)
    [case] = json.loads(done.stdout)["cases"]
    assert case["name"] == "aoti-inference-b8-w1" and case["warm_compile_seconds"] > 0
