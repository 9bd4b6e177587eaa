"""Writes compile_commands.json from Bazel's action graph, and runs clang-tidy on the files given.

usage: bazel aquery --output=jsonproto ... | clang_tidy.py EXECUTION_ROOT CACHE FILE...

A clean result is remembered under a digest of the command and of every project file that the
source includes, so a second run checks only what changed.
"""

import hashlib
import json
import os
import subprocess
import sys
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
        and not argument.startswith("-frandom-seed")
    ]
    gcc = next((prefix / "lib/gcc" / TRIPLE).iterdir())
    return [
        "clang++",
        f"--target={TRIPLE}",
        f"--sysroot={prefix / TRIPLE / 'sysroot'}",
        "-nostdinc++",
        f"-isystem{gcc / 'include/c++'}",
        f"-isystem{gcc / 'include/c++' / TRIPLE}",
        *kept,
    ]


def fingerprint(arguments: list[str]) -> str:
    listed = subprocess.run([*arguments, "-M"], capture_output=True, text=True).stdout
    included = [name for name in listed.split()[1:] if not name.startswith(("/", "\\"))]
    digest = hashlib.sha256(repr(arguments).encode())
    for path in [*sorted(Path().glob("*/.clang-tidy")), Path(".clang-tidy"), Path("tools/env/lint.txt")]:
        digest.update(path.read_bytes())
    for name in included:
        digest.update(Path(name).read_bytes())
    return digest.hexdigest()


def outside_execution_root(argument: str, root: Path) -> str:
    """Bazel relinks its execution root at every build, so the commands run in the checkout instead."""
    for folder, parent in (("external", root.parents[1]), ("bazel-out", root)):
        if argument.startswith(folder + "/"):
            return str(parent / argument)
    return argument


def main(root: Path, cache: Path, files: list[str]) -> int:
    commands: dict[str, list[str]] = {}
    for action in json.load(sys.stdin).get("actions", []):
        arguments = action["arguments"]
        arguments = [outside_execution_root(argument, root) for argument in arguments]
        commands[arguments[arguments.index("-c") + 1]] = clang_arguments(arguments)
    database = [{"directory": str(Path.cwd()), "file": file, "arguments": args} for file, args in commands.items()]
    Path("compile_commands.json").write_text(json.dumps(database, indent=1))
    cache.mkdir(parents=True, exist_ok=True)

    def check(file: str) -> bool:
        stamp = cache / fingerprint(commands[file])
        if stamp.exists():
            return True
        config = next(path for folder in Path(file).parents if (path := folder / ".clang-tidy").exists())
        result = subprocess.run(
            ["clang-tidy", "--quiet", f"--config-file={config.resolve()}", file, "--", *commands[file][1:]],
            capture_output=True,
            text=True,
        )
        if result.returncode == 0:
            stamp.touch()
        else:
            print(result.stdout or result.stderr, flush=True)
        return result.returncode == 0

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return 0 if all(list(pool.map(check, [file for file in files if file in commands]))) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]))
