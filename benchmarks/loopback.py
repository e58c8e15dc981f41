"""A real Dask scheduler and worker processes on this machine, for the tests and the benchmark.

One process does the imports and forks the others, so that a worker starts in a moment.
"""

import asyncio
import gc
import json
import logging
import os
import signal
import subprocess
import sys
from pathlib import Path

# Without a host, Dask looks for its own address by way of a public one.
_LOCAL = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
# What each process does to watch itself would fill two cores once there are dozens of them.
_QUIET = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.admin.system-monitor.gil.enabled": False,
}


class Loopback:
    """What it starts runs in `folder`, and ends with the `with`."""

    def __init__(self, folder):
        paths = os.pathsep.join(map(os.path.abspath, [Path(__file__).parents[1], *sys.path]))
        self._parent = subprocess.Popen(
            [sys.executable, "-m", __name__],
            cwd=folder,
            env=os.environ | {"PYTHONPATH": paths, "OPENBLAS_NUM_THREADS": "1"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def scheduler(self, **settings):
        """Its process id and its address. `settings` are those of distributed.scheduler."""
        return self._start({f"distributed.scheduler.{k}": x for k, x in settings.items()}, None)

    def worker(self, scheduler, threads=1, prelude=""):
        """Its process id and its address, once it has joined. It runs the code `prelude` first."""
        return self._start({}, scheduler, threads, prelude)

    def _start(self, *arguments):
        print(json.dumps(arguments), file=self._parent.stdin, flush=True)
        return json.loads(self._parent.stdout.readline())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._parent.stdin.close()
        self._parent.wait()
        self._parent.stdout.close()


async def _serve(ready, settings, scheduler, threads=1, prelude=""):
    import dask
    import distributed

    dask.config.set(_QUIET | settings)
    if scheduler is None:
        for name in [name for name in sys.modules if name.partition(".")[0] == "argrad"]:
            sys.modules[name] = None  # a scheduler must do without
        server = await distributed.Scheduler(port=0, **_LOCAL)
    else:
        exec(prelude, {})
        options = {"nthreads": threads, "memory_limit": 0, "local_directory": "."}
        server = await distributed.Worker(scheduler, **options, **_LOCAL)
    os.write(ready, json.dumps([os.getpid(), server.address]).encode())
    await server.finished()


def main():
    import distributed  # noqa: F401

    import argrad.problems  # noqa: F401

    gc.freeze()  # or each child's first collection would copy all its memory
    logging.disable(logging.WARNING)
    children = []  # none is reaped before the end, so that its id stays its own
    try:
        for line in sys.stdin:
            reply, ready = os.pipe()
            if not (child := os.fork()):
                try:
                    os.dup2(2, 1)
                    asyncio.run(_serve(ready, *json.loads(line)))
                finally:
                    os._exit(1)
            children.append(child)
            os.close(ready)
            print(os.read(reply, 1000).decode(), flush=True)
            os.close(reply)
    finally:
        for child in children:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)


if __name__ == "__main__":
    main()
