"""The build backend that pip calls. It needs nothing installed: `./dev package` does the work."""

import io
import subprocess
import sys
import tarfile
from pathlib import Path

if sys.version_info < (3, 12):  # noqa: UP036 - pip checks the version only after it has called us
    sys.exit(f"Steptare needs Python 3.12 or later, and this is {sys.version.split()[0]}")

import project


def prepare_metadata_for_build_wheel(metadata_directory: str, config_settings: object = None) -> str:
    folder = Path(metadata_directory) / f"steptare-{project.version()}.dist-info"
    folder.mkdir(exist_ok=True)
    (folder / "METADATA").write_text(project.metadata(), encoding="utf-8")
    return folder.name


def build_wheel(wheel_directory: str, config_settings: object = None, metadata_directory: str | None = None) -> str:
    command = ["bash", str(project.ROOT / "dev"), "package", "--wheel", "--out", str(Path(wheel_directory).resolve())]
    made = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    if made.returncode != 0:
        sys.exit("Steptare's build failed; the messages above say why")
    return Path(made.stdout.splitlines()[-1]).name


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    """The files that git tracks."""
    name = f"steptare-{project.version()}"
    tracked = subprocess.check_output(["git", "ls-files", "-z"], cwd=project.ROOT, text=True)
    with tarfile.open(Path(sdist_directory) / f"{name}.tar.gz", "w:gz") as archive:
        for file in filter(None, tracked.split("\0")):
            archive.add(project.ROOT / file, f"{name}/{file}", recursive=False)
        metadata = project.metadata().encode()
        entry = tarfile.TarInfo(f"{name}/PKG-INFO")
        entry.size = len(metadata)
        archive.addfile(entry, io.BytesIO(metadata))
    return f"{name}.tar.gz"
