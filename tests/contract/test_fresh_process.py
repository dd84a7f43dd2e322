"""Our kernels do the work, with no vendor library, and give the same bits in any process."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

from contract.digests import digest
from contract.ops import OPS, every_op

TESTS = Path(__file__).parent.parent


@every_op()
def test_an_op_launches_our_kernels(kind, launches):
    op = kind()
    launches.clear()
    op.results()
    assert launches


def test_a_fresh_process_gets_the_same_bits_and_loads_no_vendor_library():
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "PYTHONHASHSEED": "1"}
    command = [sys.executable, "-m", "contract.digests"]
    found = json.loads(subprocess.check_output(command, env=environment, cwd=TESTS))
    ops = [kind for kind in OPS if not kind.needs_torch]
    assert found["digests"] == {repr(kind): digest(kind().results()) for kind in ops}
    assert not {"torch", "triton"} & set(found["modules"])
    assert not list(
        filter(re.compile("libcu(blas|dnn|fft|rand|solver|sparse)").match, found["mapped"])
    )
