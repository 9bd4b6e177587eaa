"""The ways to install that take minutes. `./dev check-install` runs these, and sets the variables that they read."""

import contextlib
import json
import os
import re
import shutil
from pathlib import Path

import pytest
from installs import (
    BARE,
    EXAMPLES,
    PREFIX,
    ROOT,
    VERSION,
    cmake_build,
    host_project,
    output,
    series,
    train_and_scrape,
    venv,
)
from servers import get, service

RELEASE = Path(os.environ["STEPTARE_RELEASE_PREFIX"])
LIBTORCH = Path(os.environ["STEPTARE_OTHER_LIBTORCH"])
BAZEL = Path(os.environ["STEPTARE_BAZEL_PREFIX"])
OLD_RUNTIME = Path(os.environ["STEPTARE_OLDEST_RUNTIME"], "lib/libstdc++.so.6").resolve()
OLD_GLIBC = RELEASE / "x86_64-conda-linux-gnu/sysroot/lib64"
PACKAGING = Path(os.environ["STEPTARE_PACKAGING"], "bin")
# By version of Python, an environment that has torch.
TRAINERS = {"3.12": LIBTORCH, "3.13": PREFIX} | {
    version: Path(os.environ[f"STEPTARE_TRAINER_{version[2:]}"]) for version in ("3.10", "3.11", "3.14")
}
HOOKS = ["taps", "stack_reader", "stack_soak", "parts", "unnoticed", "unnoticed_signals", "outcomes", "torch_compile"]
HOOKS += ["torchscript", "flops"]
NEEDING_TORCH_ALONE = "not lightning and not accelerate and not others_have_wrapped"
OWN_COMPILER = shutil.which("g++", path=BARE["PATH"])
needs_own_compiler = pytest.mark.skipif(not OWN_COMPILER, reason="this machine has no g++ of its own")


def check_torch_example(folder, program):
    page, mapped = train_and_scrape(folder, program)
    assert [path for path in mapped if "libtorch_cpu" in path] == [str(LIBTORCH / "lib/libtorch_cpu.so")]
    assert 'backend="torchscript",quality="exact"' in page
    assert sum(series(page, "compiles_total").values()) > 0


def with_wheel(version, dist, folder):
    """pip chooses among the wheels. Returns the bin folder, and variables that lead to nothing of the checkout's."""
    python = TRAINERS[version] / "bin/python"
    installed = venv(folder, "steptare", "--find-links", dist, python=python, with_torch=True)
    tools = {name: os.environ[name] for name in ("CC", "CXX")}
    return installed, BARE | tools | {"PATH": f"{installed}:{BARE['PATH']}", "HOME": str(folder)}


@pytest.mark.parametrize("version", sorted(TRAINERS))
def test_each_python_measures_an_unchanged_script_and_names_its_slow_line(version, dist, tmp_path):
    installed, variables = with_wheel(version, dist, tmp_path)
    train_and_scrape(tmp_path, installed / "python", EXAMPLES / "train.py")
    shutil.copy(ROOT / "examples/guides/train.py", tmp_path)
    output("steptare", "run", "--json", "summary.json", "python", "train.py", cwd=tmp_path, env=variables)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (summary["train_steps"], summary["train_samples"], summary["eval_samples"]) == (200, 12800, 1024)
    assert summary["train_part_backward_time"] > 0 and summary["train_part_optimizer_time"] > 0
    findings = json.loads(output("steptare", "explain", "--json", cwd=tmp_path, env=variables))["findings"]
    assert "train.py:24" in next(each["text"] for each in findings if each["code"] == "hot_code")


@pytest.mark.parametrize("version", ["3.10", "3.11", "3.14"])
def test_the_hooks_tests_pass_from_the_wheel(version, dist, tmp_path):
    installed, variables = with_wheel(version, dist, tmp_path)
    files = [ROOT / f"tests/python/test_{name}.py" for name in HOOKS]
    files += [ROOT / "tests/python/test_interruptions.py"] * (version == "3.14")  # It needs sys.monitoring.
    files += [ROOT / f"tests/python/frameworks/test_{name}.py" for name in ("plain_loop", "lines")]
    options = ["-q", "--numprocesses=2", "--dist=loadfile", "-k", NEEDING_TORCH_ALONE]
    output(installed / "python", "-m", "pytest", *options, *files, cwd=tmp_path, env=variables)


def test_auditwheel_finds_each_wheel_fit_for_its_platform(dist, tmp_path):
    wheels = list(dist.glob("*.whl"))
    assert len(wheels) == 6
    for wheel in wheels:
        said = " ".join(output(PACKAGING / "auditwheel", "show", wheel, cwd=tmp_path).split())
        assert int(re.search(r'following platform tag: "manylinux_2_(\d+)_', said)[1]) <= 28, said


def test_the_wheel_works_on_the_oldest_glibc_and_runtime(dist, tmp_path):
    installed = venv(tmp_path, "steptare", "--find-links", dist, python=TRAINERS["3.10"] / "bin/python")
    libraries = f"{OLD_GLIBC}:{TRAINERS['3.10']}/lib"
    old = [OLD_GLIBC / "ld-linux-x86-64.so.2", "--library-path", libraries]
    preload = {"LD_PRELOAD": str(OLD_RUNTIME)}
    _, mapped = train_and_scrape(tmp_path, *old, installed / "python", EXAMPLES / "train.py", **preload)
    assert [path for path in mapped if "libstdc++" in path] == [str(OLD_RUNTIME)]
    assert any(path.endswith("libc-2.28.so") for path in mapped)
    (command,) = installed.parent.glob("lib/python3.10/site-packages/steptare/bin/steptare")
    assert (
        json.loads(output(*old, command, "report", "runs", "--json", cwd=tmp_path, env=preload))["train_steps"] == 100
    )


def test_the_conda_recipe_builds_a_package_that_trains(dist, tmp_path):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    environment |= {"STEPTARE_DIST": str(dist), "STEPTARE_VERSION": VERSION}
    build = ["build", "--recipe", ROOT / "tools/package/conda", "--output-dir", "made", "--variant", "python=3.11"]
    output(PACKAGING / "rattler-build", *build, cwd=tmp_path, env=environment)
    create = ["create", "--yes", "--prefix", tmp_path / "env", "--override-channels", "-c", tmp_path / "made"]
    output(os.environ["STEPTARE_CONDA"], *create, "-c", "conda-forge", "steptare", cwd=tmp_path, env=environment)
    train_and_scrape(tmp_path, "env/bin/python", EXAMPLES / "train.py")
    assert json.loads(output("env/bin/steptare", "report", "runs", "--json", cwd=tmp_path))["train_samples"] == 3200


def test_the_dockerfiles_steps_give_a_service(dist, tmp_path):
    """No engine runs here, so its ADD and its command are done by hand."""
    text = (ROOT / "Dockerfile").read_text().replace("${MACHINE}", "x86_64")
    (archive,) = dist.glob(re.search(r"^ADD dist/(\S+) /opt/$", text, re.M)[1])
    shutil.unpack_archive(archive, tmp_path / "opt", filter="data")
    output("sh", "-c", re.search("^RUN (.*)", text, re.M)[1].replace("/opt", f"{tmp_path}/opt"), cwd=tmp_path)
    program, verb = json.loads(re.search("^ENTRYPOINT (.*)", text, re.M)[1])
    with service(tmp_path, program=f"{tmp_path}{program}", cwd=tmp_path, env=BARE) as url:
        assert (verb, get(f"{url}/api/runs").strip()) == ("serve", "[]")


def test_the_wheel_needs_only_its_own_libraries_and_the_systems(wheel, tmp_path):
    site = venv(tmp_path, wheel, python=LIBTORCH / "bin/python").parent / "lib/python3.12/site-packages"
    for binary in ["_core.abi3.so", "bin/steptare"]:
        found = re.findall(r"=> (\S+)", output("ldd", site / "steptare" / binary, cwd=tmp_path))
        assert found
        assert [path for path in found if not path.startswith((str(site), "/lib", "/usr/lib"))] == []
    train_and_scrape(tmp_path, "venv/bin/python", EXAMPLES / "train.py")


@pytest.mark.parametrize("version", ["3.10", "3.14"])
def test_pip_installs_from_git(version, tmp_path):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    installed = venv(tmp_path, f"git+{ROOT.as_uri()}", python=TRAINERS[version] / "bin/python", env=environment)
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
        environment["STEPTARE_IDIOMORPH"] = os.environ["STEPTARE_IDIOMORPH"]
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
        build("--keep_going", "//:train", "//:train_torch", "@steptare//cli:steptare")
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
