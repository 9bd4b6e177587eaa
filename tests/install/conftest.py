"""The packages under test: those in STEPTARE_DIST, or else quick ones from the checkout's own build."""

import os
import tarfile
from pathlib import Path

import pytest
from installs import ROOT, VERSION, output


@pytest.fixture(scope="session")
def dist(tmp_path_factory):
    if given := os.environ.get("STEPTARE_DIST"):
        return Path(given)
    folder = tmp_path_factory.mktemp("dist")
    output(ROOT / "dev", "package", "--local", "--out", ".", cwd=folder, env=os.environ)
    return folder


@pytest.fixture(scope="session")
def wheel(dist):
    (file,) = dist.glob(f"steptare-{VERSION}-cp312-abi3-*_x86_64.whl")
    return file


@pytest.fixture(scope="session")
def unpacked(dist, tmp_path_factory, request):
    machine = getattr(request, "param", "x86_64")
    folder = tmp_path_factory.mktemp("unpacked") / "with a space"
    with tarfile.open(dist / f"steptare-{VERSION}-linux-{machine}.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    return folder / f"steptare-{VERSION}"
