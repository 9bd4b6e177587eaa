"""Logs on a mounted bucket, and in folders that cannot be read."""

import json
import os
import subprocess
import sys
from pathlib import Path

import logged
import pytest
from servers import get, running, service, wait_for

# It makes five steps and a save for each line that it is sent.
JOB = """
import sys, steptare
with steptare.Run("job", log_dir=sys.argv[1]) as run:
    for line in sys.stdin:
        list(run.loop("train", range(5)))
        run.time("checkpoint").close()
"""


@pytest.mark.parametrize("kind", [{}, {"WRITE_ONCE": "1"}], ids=["as gcsfuse", "as Mountpoint"])
def test_a_log_on_a_bucket_reaches_the_service_while_the_job_runs(tmp_path, kind):
    source, bucket = Path(__file__).with_name("bucket.c.in"), tmp_path / "bucket"
    subprocess.run([os.environ["CC"], "-shared", "-fPIC", "-xc", source, "-o", tmp_path / "bucket.so"], check=True)
    environment = os.environ | kind | {"LD_PRELOAD": str(tmp_path / "bucket.so"), "BUCKET": str(bucket)}
    options = dict(env=environment, stdin=subprocess.PIPE, stderr=subprocess.PIPE, bufsize=0)

    def listed():
        return [(run["state"], run["global_step"]) for run in json.loads(get(f"{url}/api/runs"))]

    with service(bucket) as url, running([sys.executable, "-c", JOB, bucket], **options) as job:
        for steps in (5, 10, 15):
            job.stdin.write(b"\n")
            wait_for(lambda steps=steps: listed() == [("running", steps)])
        job.stdin.close()
        assert (job.wait(60), job.stderr.read()) == (0, b"")
        wait_for(lambda: listed() == [("finished", 15)])
    assert logged.summary(bucket)["train_steps"] == 15
    assert sum(record["type"] == "tare" for record in logged.records(bucket)) == 3
    assert (len(list(bucket.iterdir())) > 1) == bool(kind)


def test_a_subfolder_that_cannot_be_read_is_named(logs):
    logs.write(logs.worked_example())
    (logs.folder / "second").mkdir(0)
    (logs.folder / "lost+found").mkdir(0)
    # Root reads everything, unless it gives that up.
    as_user = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
    done = subprocess.run([*as_user, "steptare", "report", logs.folder], capture_output=True, text=True)
    fault = f"{logs.folder}/second: Permission denied; skipped, so its run may lack a rank or an attempt"
    assert (done.returncode, done.stderr) == (0, f"steptare: {fault}\n")
