"""The packages for Arm, under qemu and on glibc 2.28. `./dev check-arm` runs these, and sets their variables."""

import json
import os
import subprocess
import sys

import pytest
from installs import BARE, EXAMPLES, ROOT, output, train_and_scrape

QEMU = os.environ["QEMU_EXECVE"]
EMULATED = {name: os.environ[name] for name in ("QEMU_EXECVE", "QEMU_LD_PREFIX")}
EMULATED["LD_LIBRARY_PATH"] = os.environ["STEPTARE_ARM_RUNTIME"]  # The emulated system has no C++ runtime.


@pytest.mark.parametrize("minor", range(10, 15))
def test_the_wheel_trains_taps_and_reads_stacks(minor, dist, tmp_path):
    choice = ["--platform", "manylinux_2_28_aarch64", "--python-version", f"3.{minor}", "--only-binary", ":all:"]
    pip = [sys.executable, "-m", "pip", "install", "--no-index", "--find-links", dist, "--target", "site", *choice]
    output(*pip, "steptare", cwd=tmp_path)
    python = tmp_path / "python"
    variables = " ".join(f"{name}={value}" for name, value in (EMULATED | {"PYTHONPATH": tmp_path / "site"}).items())
    python.write_text(f'#!/bin/sh\n{variables} exec {QEMU} {os.environ[f"STEPTARE_ARM_PYTHON_{minor}"]} "$@"\n')
    python.chmod(0o755)
    train_and_scrape(tmp_path, python, EXAMPLES / "train.py")
    report = [QEMU, "site/steptare/bin/steptare", "report", "runs", "--json"]
    assert json.loads(output(*report, cwd=tmp_path, env=BARE | EMULATED))["train_samples"] == 3200

    files = [ROOT / f"tests/python/test_{name}.py" for name in ("taps", "stack_reader")]
    # The emulator has a thread of its own, and another process's memory map is that of its emulator.
    # The test of each instruction's line would take minutes, and has nothing to do with the processor.
    chosen = ["-k", "other1 and not threads_of_ours and not another_process and not each_instruction"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", *chosen, *files],
        env=os.environ | {"OTHER_PYTHONS": str(python)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("unpacked", ["aarch64"], indirect=True)
def test_a_host_built_against_the_archive_trains_and_serves(unpacked, tmp_path):
    paths = [f"-I{unpacked}/include", f"-L{unpacked}/lib", f"-Wl,-rpath,{unpacked}/lib"]
    build = [os.environ["STEPTARE_CROSS"], "-std=c++20", EXAMPLES / "train.cc", *paths, "-lsteptare", "-pthread"]
    output(*build, cwd=tmp_path)
    train_and_scrape(tmp_path, QEMU, "./a.out", **EMULATED)
    report = [QEMU, unpacked / "bin/steptare", "report", "runs", "--json"]
    assert json.loads(output(*report, cwd=tmp_path, env=BARE | EMULATED))["train_steps"] == 100
