"""dry_run.py SCRIPT ARGUMENTS... runs a script of bench/ until it would start a program, and prints that command."""

import os
import runpy
import sys
from unittest import mock


def stop_at(command: list[object], **_: object) -> None:
    print(*command)
    sys.exit()


del sys.argv[0]
assert os.access(sys.argv[0], os.X_OK), f"{sys.argv[0]} is not a program"
sys.path[0] = os.path.dirname(sys.argv[0])
sys.modules["matplotlib"] = sys.modules["matplotlib.pyplot"] = mock.Mock()
with mock.patch("subprocess.run", stop_at):
    runpy.run_path(sys.argv[0], run_name="__main__")
