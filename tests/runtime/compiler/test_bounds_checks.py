import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


@pytest.mark.skipif(not hasattr(os, "fork"), reason="each overrun ends a forked process")
def test_each_access_may_reach_the_end_of_its_array_and_one_item_more_ends_the_process():
    run = subprocess.run(
        [sys.executable, Path(__file__).with_name("overruns.py")],
        env=os.environ | {"NUMBA_BOUNDSCHECK": "1"},
        capture_output=True,
        text=True,
        check=True,
    )
    codes = json.loads(run.stdout)
    assert codes == {access: [0, -signal.SIGABRT] for access in codes}
    assert run.stderr.count("out of bounds in access") == len(codes) > 20
