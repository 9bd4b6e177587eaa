"""The part of `./dev package` that is not Bazel's: says what to build, and packs what was built."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

import cpp_archive
import python_wheel
from binaries import Binaries
from libraries import Libraries


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rules", type=Path)
    parser.add_argument("--wheel", action="store_true")
    parser.add_argument("--local", action="store_true")
    parser.add_argument("--list-targets", action="store_true")
    parser.add_argument("--bin", type=Path)
    parser.add_argument("--out", type=Path)
    arguments = parser.parse_args()
    libraries = Libraries(arguments.rules)
    if arguments.list_targets:
        print(*python_wheel.TARGETS, *([] if arguments.wheel else cpp_archive.targets(libraries)))
        return

    binaries = Binaries(Path(sys.prefix), portable=not arguments.local)
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        made = []
        if not arguments.wheel:
            made.append(cpp_archive.write(arguments.bin, libraries, binaries, scratch / "archive", scratch))
        made.append(python_wheel.write(arguments.bin, binaries, scratch / "wheel", scratch))
        arguments.out.mkdir(parents=True, exist_ok=True)
        for package in made:
            print(shutil.move(package, arguments.out / package.name))


if __name__ == "__main__":
    try:
        main()
    except (ValueError, OSError) as error:
        sys.exit(f"dev: cannot package: {error}")
