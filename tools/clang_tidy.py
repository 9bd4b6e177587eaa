"""Writes compile_commands.json from Bazel's action graph, and runs clang-tidy on the files given.

usage: bazel aquery --output=jsonproto ... | clang_tidy.py EXECUTION_ROOT CACHE FILE...

A clean result is remembered under a digest of the command and of every project file that the
source includes, so a second run checks only what changed. The files of one target are checked as one, as
they are built, with the headers of tools/precompiled parsed once for all.
"""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

GCC_ONLY = {"-fno-canonical-system-headers", "-MD", "-Werror"}
TAKES_AN_OUTPUT = {"-MF", "-o"}
TRIPLE = "x86_64-conda-linux-gnu"


def clang_arguments(arguments: list[str]) -> list[str]:
    prefix = Path(arguments[0]).parents[1]
    kept = [
        argument
        for previous, argument in zip(arguments, arguments[1:], strict=False)
        if not {previous, argument} & TAKES_AN_OUTPUT
        and argument not in GCC_ONLY
        and not argument.startswith(("-frandom-seed", "-O", "-m", "-fvisibility"))
    ]
    gcc = next((prefix / "lib/gcc" / TRIPLE).iterdir())
    return [
        "clang",
        "--driver-mode=g++",
        f"--target={TRIPLE}",
        f"--sysroot={prefix / TRIPLE / 'sysroot'}",
        "-nostdinc++",
        f"-isystem{gcc / 'include/c++'}",
        f"-isystem{gcc / 'include/c++' / TRIPLE}",
        *kept,
    ]


def fingerprint(arguments: list[str], included: list[str]) -> str:
    digest = hashlib.sha256(repr(arguments).encode())
    for path in [Path(".clang-tidy"), Path("tools/env/lint.txt")]:
        digest.update(path.read_bytes())
    for name in included:
        digest.update(b"" if name.startswith("/") else Path(name).read_bytes())
    return digest.hexdigest()


def outside_execution_root(argument: str, root: Path) -> str:
    """Bazel relinks its execution root at every build, so the commands run in the checkout instead."""
    for folder, parent in (("external", root.parents[1]), ("bazel-out", root)):
        if argument.startswith(folder + "/"):
            return str(parent / argument)
    return argument


def main(root: Path, cache: Path, files: list[str]) -> int:
    commands: dict[str, list[str]] = {}
    targets: dict[int, list[str]] = {}
    for action in json.load(sys.stdin).get("actions", []):
        arguments = action["arguments"]
        arguments = [outside_execution_root(argument, root) for argument in arguments]
        commands[file := arguments[arguments.index("-c") + 1]] = clang_arguments(arguments)
        if file in files:
            targets.setdefault(action["targetId"], []).append(file)
    database = [{"directory": str(Path.cwd()), "file": file, "arguments": args} for file, args in commands.items()]
    Path("compile_commands.json").write_text(json.dumps(database, indent=1))
    cache.mkdir(parents=True, exist_ok=True)

    scratch, lock = tempfile.TemporaryDirectory(), threading.Lock()

    def precompiled(file: str, kind: str) -> str:
        header = "tools/precompiled/" + ("libtorch.h" if kind == "libtorch" else "standard.h")
        flags = [each for each in commands[file] if each != file and not each.startswith("-D")]
        with lock:
            if not os.path.exists(made := f"{scratch.name}/{kind}.pch"):
                subprocess.run([*flags, "-DNDEBUG", "-fpch-instantiate-templates", "-xc++-header", header, "-o", made])
        return made

    def check(sources: list[str]) -> bool:
        file = sources[0]
        listed = subprocess.run([*commands[file], *sources[1:], "-M"], capture_output=True, text=True).stdout
        kind = next((each for each in ("libtorch", "gtest") if f"steptare_{each}/include" in listed), "standard")
        if kind == "libtorch" and "steptare/snapshot.h" in listed and not file.startswith("tests/gpu/"):
            print(f"{file} includes both libtorch and snapshot.h, so each new field would compile it again")
            return False
        stamp = cache / fingerprint(commands[file], [name for name in listed.split() if name[-1] not in ":\\"])
        if stamp.exists():
            return True
        joined = Path(scratch.name, stamp.name + ".cc")
        joined.write_text("".join(f'#include "{each}"  // NOLINT\n' for each in sources))
        flags = [*(each for each in commands[file][1:] if each != file), "-include-pch", precompiled(file, kind)]
        result = subprocess.run(
            ["clang-tidy", "--quiet", "--config-file=.clang-tidy", joined, "--", *flags],
            capture_output=True,
            text=True,
        )
        if result.returncode == 0:
            stamp.touch()
        else:
            print(result.stdout or result.stderr, flush=True)
        return result.returncode == 0

    with scratch, ThreadPoolExecutor(os.cpu_count()) as pool:
        return 0 if all(list(pool.map(check, map(sorted, targets.values())))) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]))
