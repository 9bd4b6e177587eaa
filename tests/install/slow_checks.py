"""The ways to install that take minutes. `./dev check-install` runs these, and sets the variables that they read."""

import contextlib
import json
import os
import re
import shutil
from pathlib import Path

import pytest
from installs import BARE, EXAMPLES, ROOT, VERSION, cmake_build, host_project, output, series, train_and_scrape, venv

RELEASE = Path(os.environ["STEPTARE_RELEASE_PREFIX"])
LIBTORCH = Path(os.environ["STEPTARE_OTHER_LIBTORCH"])
BAZEL = Path(os.environ["STEPTARE_BAZEL_PREFIX"])
OLD_RUNTIME = (RELEASE / "x86_64-conda-linux-gnu/lib/libstdc++.so.6").resolve()
OWN_COMPILER = shutil.which("g++", path=BARE["PATH"])
needs_own_compiler = pytest.mark.skipif(not OWN_COMPILER, reason="this machine has no g++ of its own")


def check_torch_example(folder, program):
    page, mapped = train_and_scrape(folder, program)
    assert [path for path in mapped if "libtorch_cpu" in path] == [str(LIBTORCH / "lib/libtorch_cpu.so")]
    assert 'backend="torchscript",quality="exact"' in page
    assert sum(series(page, "compiles_total").values()) > 0


def test_the_wheel_works_with_the_oldest_runtime_loaded_first(wheel, tmp_path):
    installed = venv(tmp_path, wheel)
    _, mapped = train_and_scrape(tmp_path, installed / "python", EXAMPLES / "train.py", LD_PRELOAD=str(OLD_RUNTIME))
    assert [path for path in mapped if "libstdc++" in path] == [str(OLD_RUNTIME)]
    report = output(installed / "steptare", "report", "runs", "--json", cwd=tmp_path, env={"LD_PRELOAD": OLD_RUNTIME})
    assert json.loads(report)["train_samples"] == 3200


def test_the_wheel_needs_only_its_own_libraries_and_the_systems(wheel, tmp_path):
    site = venv(tmp_path, wheel, python=LIBTORCH / "bin/python").parent / "lib/python3.12/site-packages"
    for binary in ["_core.abi3.so", "bin/steptare"]:
        found = re.findall(r"=> (\S+)", output("ldd", site / "steptare" / binary, cwd=tmp_path))
        assert found
        assert [path for path in found if not path.startswith((str(site), "/lib", "/usr/lib"))] == []
    train_and_scrape(tmp_path, "venv/bin/python", EXAMPLES / "train.py")


def test_pip_installs_from_git(tmp_path):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    installed = venv(tmp_path, f"git+{ROOT.as_uri()}", env=environment)
    train_and_scrape(tmp_path, installed / "python", EXAMPLES / "train.py")
    assert VERSION in output(installed / "steptare", "--version", cwd=tmp_path)


@needs_own_compiler
def test_cmake_with_the_machines_compiler_and_runtime(unpacked, tmp_path):
    _, mapped = train_and_scrape(tmp_path, cmake_build(tmp_path, OWN_COMPILER, [unpacked]) / "train")
    assert [path for path in mapped if path.startswith(str(RELEASE.parent))] == []


@needs_own_compiler
def test_cmake_builds_the_torch_part_against_the_hosts_libtorch(unpacked, tmp_path):
    # conda-forge's libtorch needs the C++ runtime beside it.
    runtime = f"-DCMAKE_EXE_LINKER_FLAGS=-L{LIBTORCH}/lib -Wl,-rpath,{LIBTORCH}/lib"
    build = cmake_build(tmp_path, OWN_COMPILER, [unpacked, LIBTORCH], "-DWITH_TORCH=ON", runtime)
    check_torch_example(tmp_path, build / "train_torch")


@contextlib.contextmanager
def workspace(folder, file, *flags):
    """A host's workspace that depends on the checkout's last commit. Yields its `bazel build`."""
    folder.mkdir()
    host_project(folder)
    shutil.copy(EXAMPLES / "BUILD.example", folder / "BUILD")
    (folder / "metrics/BUILD").touch()
    text = (EXAMPLES / f"{file}.example").read_text()
    text = text.replace("COMMIT", output("git", "rev-parse", "HEAD", cwd=ROOT).strip())
    for name, path in {"steptare": ROOT, "prefix": os.environ["STEPTARE_PREFIX"], "libtorch": LIBTORCH}.items():
        text = text.replace(f"/path/to/{name}", str(path))
    (folder / file).write_text(text)
    startup = ["--nohome_rc", f"--output_user_root={BAZEL}/share/bazel", f"--output_base={folder.parent}/output"]

    def bazel(*arguments):
        environment = BARE | {"JAVA_HOME": BAZEL / "lib/jvm", "USER": "host"}
        return output(BAZEL / "bin/bazel-real", *startup, *arguments, cwd=folder, env=environment)

    try:
        # Without a sandbox the decoys are there to be found.
        yield lambda *targets: bazel("build", "--spawn_strategy=local", *flags, *targets)
    finally:
        bazel("clean", "--expunge")


@needs_own_compiler
def test_a_bazel_workspace_with_its_own_libtorch_and_metrics_folder(tmp_path):
    flags = ["--noenable_bzlmod", f"--override_repository=rules_java_builtin={ROOT}/tools/bazel/no_java"]
    if rules_cc := os.environ.get("STEPTARE_RULES_CC"):
        flags += [f"--override_repository=rules_cc={rules_cc}", "--repository_disable_download"]
    with workspace(tmp_path / "host", "WORKSPACE", *flags) as build:
        build("//:train", "//:train_torch")
        train_and_scrape(tmp_path, "host/bazel-bin/train")
        check_torch_example(tmp_path, "host/bazel-bin/train_torch")


def stand_in_modules(folder):
    """Flags that replace the registry: Bazel's own copy of platforms, Debian's rules_cc, and empty modules."""
    contents = {
        "platforms": next(BAZEL.glob("share/bazel/install/*/platforms")),
        "rules_cc": Path(os.environ["STEPTARE_RULES_CC"]),
    }
    empty = [
        "apple_support",
        "buildozer",
        "protobuf",
        "rules_java",
        "rules_license",
        "rules_proto",
        "rules_python",
        "zlib",
    ]
    for name in [*contents, *empty]:
        module = folder / name
        shutil.copytree(contents[name], module) if name in contents else module.mkdir(parents=True)
        host = 'use_repo(use_extension("//host:extension.bzl", "host_platform"), "host_platform")\n'
        (module / "MODULE.bazel").write_text(f'module(name = "{name}")\n' + host * (name == "platforms"))
        yield f"--override_module={name}={module}"
    yield from [f"--registry={folder.as_uri()}", "--repository_disable_download", "--lockfile_mode=off"]


@needs_own_compiler
def test_a_bazel_module(tmp_path):
    flags = list(stand_in_modules(tmp_path / "modules")) if os.environ.get("STEPTARE_RULES_CC") else []
    with workspace(tmp_path / "host", "MODULE.bazel", "--noenable_workspace", *flags) as build:
        build("//:train")
        train_and_scrape(tmp_path, "host/bazel-bin/train")

        # The host's own rule for libtorch. Analysis alone shows that it is wired in.
        module = tmp_path / "host/MODULE.bazel"
        module.write_text(re.sub('libtorch = ".*"', 'libtorch_target = "//metrics:own"', module.read_text()))
        with pytest.raises(AssertionError, match="no such target '@*//metrics:own'"):
            build("--nobuild", "@steptare//:torch")
        (tmp_path / "host/metrics/BUILD").write_text('cc_library(name = "own", visibility = ["//visibility:public"])')
        build("--nobuild", "@steptare//:torch")
