"""The cpu device survives a fork at any moment, and never swallows Ctrl-C."""

import gc
import os
import subprocess
import sys

import numpy as np
import pytest

from cukern import GpuKMeans, GpuNMF
from cukern._runtime.scope import choice

FORKING = """
import os, signal, threading, time, warnings
import numpy as np
from cukern import GpuNMF
from cukern._runtime import kernel

warnings.simplefilter("ignore")
X = np.random.default_rng(0).random((400, 30))

def fit():
    return GpuNMF(3, init="random", max_iter=2, random_state=0).fit(X).reconstruction_err_

def fork():
    if not (child := os.fork()):
        signal.alarm(120)
        os._exit(int(fit() != expected))
    assert os.waitpid(child, 0)[1] == 0

def keep_fitting():
    while not done.is_set():
        fit()

expected, done = fit(), threading.Event()
(thread := threading.Thread(target=keep_fitting, daemon=True)).start()
for _ in range(12):
    time.sleep(0.003)
    fork()
done.set()
thread.join()

# As if another thread were compiling.
kernel._first_compilation.acquire()
for each in kernel.Kernel.declared:
    for specialization in each.specializations.values():
        specialization._launches.clear()
        specialization._compiling.acquire()
fork()
"""


def test_a_child_that_is_forked_while_another_thread_works_does_not_hang():
    environment = {**os.environ, "CUKERN_DEVICE": "cpu", "PYTHONPATH": os.pathsep.join(sys.path)}
    assert subprocess.run([sys.executable, "-c", FORKING], env=environment).returncode == 0


@pytest.mark.parametrize("max_memory", [None, 330_000])
@pytest.mark.parametrize("model", [GpuKMeans(3, max_iter=2), GpuNMF(2, max_iter=2, tol=0)], ids=str)
def test_a_fit_runs_no_python_finalizer_in_which_ctrl_c_would_be_lost(rng, model, max_memory):
    if max_memory and choice()[0] == "cuda" and isinstance(model, GpuNMF):
        pytest.skip("a GPU needs more memory than that")
    X, finalizers = rng.random((2000, 8)).astype(np.float32), []
    model.set_params(max_memory=max_memory).fit(X)
    gc.collect()

    def watch(frame, event, argument):
        code = frame.f_code
        if event == "call" and (
            code.co_qualname == "finalize.__call__" or code.co_name == "__del__"
        ):
            finalizers.append(code)

    sys.setprofile(watch)
    try:
        model.fit(X)
    finally:
        sys.setprofile(None)
    assert not [code for code in finalizers if "cupy" not in code.co_filename]
