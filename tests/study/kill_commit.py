"""Usage: kill_commit.py OLD NEW OUTPUT. Commit NEW over copies of OLD, with SIGKILL before each step.

OUTPUT/N is the copy whose process was killed before its Nth file system change. The last is not killed.
"""

import itertools
import os
import shutil
import signal
import sys
from pathlib import Path

from trackassess.study.store import stage_result

MUTATING_EVENTS = {"os.rename", "os.remove", "os.rmdir", "os.mkdir", "shutil.copyfile"}


def commit_until_step(source, destination, kill_step):
    steps = itertools.count()

    def kill_at_step(event, _):
        if event in MUTATING_EVENTS and next(steps) == kill_step:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(kill_at_step)
    with stage_result(destination) as staging:
        for path in source.glob("[!.]*"):
            shutil.copyfile(path, staging / path.name)


if __name__ == "__main__":
    old_directory, new_directory, output_directory = map(Path, sys.argv[1:])
    for step in itertools.count():
        destination = shutil.copytree(old_directory, output_directory / str(step))
        if (pid := os.fork()) == 0:
            commit_until_step(new_directory, destination, step)
            os._exit(0)
        exit_code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        if exit_code != -signal.SIGKILL:
            sys.exit(exit_code)
