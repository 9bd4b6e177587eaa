"""The project's C++ libraries as Bazel describes them, sorted by how they are shipped."""

import dataclasses
import json
from pathlib import Path

LIBTORCH = "@steptare_libtorch//:steptare_libtorch"


@dataclasses.dataclass(frozen=True)
class Library:
    label: str
    files: list[str]
    deps: list[str]
    alwayslink: bool

    @property
    def sources(self) -> list[str]:
        return [file for file in self.files if file.endswith(".cc")]

    @property
    def archive(self) -> str:
        """Its path under bazel-bin."""
        package, name = self.label.removeprefix("//").split(":")
        return f"{package}/lib{name}.{'lo' if self.alwayslink else 'a'}"


class Libraries:
    """libtorch has no stable C++ interface, so what includes it is shipped as sources, and the rest compiled."""

    def __init__(self, rules: Path) -> None:
        """`rules` is the output of `bazel query --output=streamed_jsonproto`."""
        self._all = {library.label: library for library in map(_parse, rules.read_text().splitlines())}
        shipped = self.closure("//:steptare", "//:torch")
        self.with_torch = [library for library in shipped if self._needs_torch(library)]
        self.compiled = [library for library in shipped if library not in self.with_torch]

    def closure(self, *labels: str) -> list[Library]:
        """Those libraries and ours below them, each after what it depends on."""
        found: dict[str, Library] = {}

        def visit(label: str) -> None:
            if label not in found and not label.startswith("@"):
                for dependency in self._all[label].deps:
                    visit(dependency)
                found[label] = self._all[label]

        for label in labels:
            visit(label)
        return list(found.values())

    def _needs_torch(self, library: Library) -> bool:
        return any(LIBTORCH in below.deps for below in self.closure(library.label))


def _parse(line: str) -> Library:
    rule = json.loads(line)["rule"]
    attributes = {attribute["name"]: attribute for attribute in rule["attribute"]}

    def labels(*names: str) -> list[str]:
        given = [attributes.get(name, {}) for name in names]
        return [label for each in given for label in each.get("stringListValue", [each.get("stringValue")]) if label]

    files = [label.lstrip("/:").replace(":", "/") for label in labels("srcs", "hdrs", "textual_hdrs")]
    return Library(
        label=rule["name"],
        files=[file for file in files if not file.endswith("_joined.cc")],
        deps=[label for label in labels("deps", "implementation_deps", "actual") if not label.startswith("//tools/")],
        alwayslink=attributes.get("alwayslink", {}).get("booleanValue", False),
    )
