"""The programs of the guide to long jobs, killed and started again."""

import json
import re
import signal
import subprocess
import sys

import pytest
from support import ROOT, T5, reference

pytestmark = pytest.mark.slow
RECORDS, JOB, ITERATOR = re.findall(r"```python\n(.*?)```", (ROOT / "docs/long_jobs.md").read_text("utf-8"), re.S)

# Dies when the optimizer has taken the steps in argv[1]: after that step, or right after a backup's weights.
KILLING = """
import os, signal, sys
import keras
import tensorpiece as tp

def dying_after(method):
    def run(self, *args, **kwargs):
        method(self, *args, **kwargs)
        if int(model.optimizer.iterations) == int(sys.argv[1]):
            os.kill(os.getpid(), signal.SIGKILL)
    return run

if int(sys.argv[1]) % 10:
    backup = keras.callbacks.BackupAndRestore
    backup.on_train_batch_end = dying_after(backup.on_train_batch_end)
else:
    tp.Model.save_weights = dying_after(tp.Model.save_weights)
"""
REPORT = """
import hashlib, json
print(json.dumps([done, hashlib.sha256(b"".join(map(bytes, model.get_weights()))).hexdigest()]))
"""


def run(folder, program, *arguments):
    folder.mkdir(exist_ok=True)
    done = subprocess.run([sys.executable, "-c", program, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode in (0, -signal.SIGKILL), done.stderr[-4000:]
    return json.loads(done.stdout.splitlines()[-1]) if done.returncode == 0 else "killed"


def test_a_killed_job_ends_as_one_that_ran_through(tmp_path):
    _, wanted = run(tmp_path / "through", RECORDS + JOB + REPORT)
    for step in ("25", "40"):
        assert run(tmp_path / "killed", KILLING + RECORDS + JOB, step) == "killed"
    assert run(tmp_path / "killed", JOB + REPORT) == [40, wanted]


def test_a_restored_iterator_goes_on_with_the_next_texts(tmp_path):
    start = JOB[: JOB.index("tokens =")].replace("keras.utils.set_random_seed(0)", "")
    report = """
import json
ids = [each["t5"]["input_ids"].numpy().tolist() for each in (batch, *iterator)]
print(json.dumps(ids))
"""
    first, second = (run(tmp_path, start + ITERATOR + report) for _ in range(2))
    assert second == first[1:]
    texts = reference(T5).batch_decode([row for batch in first for row in batch], skip_special_tokens=True)
    assert sorted(texts) == sorted(f"Text {number}" for number in range(20))
