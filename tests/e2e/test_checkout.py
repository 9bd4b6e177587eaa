"""What `./dev test` has built serves the next checkout in the same place."""

import os
import subprocess
from pathlib import Path

import pytest

HEADER = Path(__file__).parents[2] / "tools/precompiled/standard.h"


@pytest.mark.skipif("CLANG" not in os.environ, reason="needs the sanitizers' builds of ./dev test")
@pytest.mark.parametrize("sanitizer", ["asan", "tsan"])
def test_a_precompiled_header_outlasts_a_new_date_of_its_source(sanitizer):
    outputs = Path(os.environ["STEPTARE_BIN"]).parents[1]
    built = outputs / f"k8-opt-{sanitizer}/bin/tools/precompiled/standard/standard.h.gch"
    before = HEADER.stat()
    os.utime(HEADER, (0, before.st_mtime - 60))
    try:
        subprocess.run([os.environ["CLANG"], "-cc1", "-verify-pch", "-xc++", built], cwd=outputs.parent, check=True)
    finally:
        os.utime(HEADER, ns=(before.st_atime_ns, before.st_mtime_ns))
