"""Makes built programs and libraries independent of the machine that built them."""

import hashlib
import os
import re
import shutil
import subprocess
from pathlib import Path

import project

# What the platform manylinux_2_34 promises: these libraries, with symbols up to these versions.
PLATFORM = "manylinux_2_34_x86_64"
_SYSTEM = re.compile(r"(ld-linux-x86-64|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+))\.so\.\d+")
_NEWEST = {"GLIBC": (2, 34), "GLIBCXX": (3, 4, 29), "CXXABI": (1, 3, 13), "GCC": (7, 0, 0)}
# Each of these has its licence in licenses/.
_BUNDLED = ["simdjson", "z"]
# The stack reader loads this by its name when a run starts. It needs libunwind itself.
_UNWINDER = "libunwind-x86_64.so.8"
# A compiler with a sysroot of its own cannot link against the system's zlib, and ours must not hide that one.
# Nor must our libunwind be taken for one that the job loads.
_ALWAYS_RENAMED = ("libz.so.1", "libunwind.so.8")
_TRIPLE = "x86_64-conda-linux-gnu"


class Binaries:
    def __init__(self, prefix: Path, portable: bool) -> None:
        """Unless `portable`, what is shipped goes on using the C++ runtime in `prefix`."""
        self._prefix = prefix
        self.portable = portable

    def link(self, archives: list[Path], output: Path) -> None:
        """One shared library that exports only our own names, so its spdlog and fmt never meet the host's."""
        runtime = [self._prefix / _TRIPLE / "lib/libstdc++.so"] if self.portable else []
        self._run(
            f"{_TRIPLE}-g++",
            *["-shared", f"-o{output}", f"-Wl,-soname,{output.name}", "-Wl,-z,defs,-z,relro,-z,now,--gc-sections"],
            f"-Wl,--version-script={project.HERE / 'exports.lds'}",
            *("-Wl,--whole-archive", *map(str, archives), "-Wl,--no-whole-archive,--as-needed", *map(str, runtime)),
            *[f"-L{self._prefix}/lib", *(f"-l{name}" for name in _BUNDLED)],
        )

    def ship(self, built: Path, to: Path, libraries: Path, rename: bool = False) -> None:
        """Copies a binary, and into `libraries` those that it needs and a system does not have.

        `rename` gives them names of their own, since the loader takes a library of the same name for the same one.
        """
        to.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(built, to)
        to.chmod(0o755)
        self._run(f"{_TRIPLE}-strip", "--strip-debug", to)
        for needed in self._run("patchelf", "--print-needed", to).split():
            if _SYSTEM.fullmatch(needed):
                continue
            if needed.removeprefix("lib").split(".")[0] not in [*_BUNDLED, "unwind"]:
                raise ValueError(f"{built.name} needs {needed}: add it to the bundled libraries, with its licence")
            source = self._prefix / "lib" / needed
            digest = hashlib.sha256(source.read_bytes()).hexdigest()[:8]
            name = needed.replace(".so", f"-{digest}.so", 1) if rename or needed in _ALWAYS_RENAMED else needed
            if not (libraries / name).exists():
                self.ship(source, libraries / name, libraries, rename)
                self._run("patchelf", "--set-soname", name, libraries / name)
            self._run("patchelf", "--replace-needed", needed, name, to)
        search = f"$ORIGIN/{os.path.relpath(libraries, to.parent)}" + ("" if self.portable else f":{self._prefix}/lib")
        # An RPATH, since a RUNPATH would hide the host's own: a conda Python finds its C++ runtime by that.
        self._run("patchelf", "--force-rpath", "--set-rpath", search, to)
        if self.portable:
            self.check(to)

    def ship_unwinder(self, libraries: Path) -> None:
        self.ship(self._prefix / "lib" / _UNWINDER, libraries / _UNWINDER, libraries)

    def check(self, binary: Path) -> None:
        """Raises ValueError for one that would not run everywhere that the platform promises."""
        versions = self._run(f"{_TRIPLE}-readelf", "--version-info", "--wide", binary)
        for family, number in re.findall(r"Name: ([A-Z]+)_([\d.]+)", versions):
            if family in _NEWEST and tuple(map(int, number.split("."))) > _NEWEST[family]:
                raise ValueError(f"{binary.name} needs {family}_{number}, which is newer than {PLATFORM} allows")
        if bytes(self._prefix) in binary.read_bytes():
            raise ValueError(f"{binary.name} holds the path {self._prefix}")

    def _run(self, tool: str, *arguments: str | Path) -> str:
        return subprocess.check_output([self._prefix / "bin" / tool, *arguments], text=True)
