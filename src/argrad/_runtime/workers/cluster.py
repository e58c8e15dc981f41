"""A Dask cluster as an Executor that knows its size, checks its workers and never hangs."""

import math
import pickle
import re
import sys
import time
import uuid
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from argrad.errors import InputError, SolverError, require

# Seconds.
CONNECTING = 4.0
_SILENCE = 30.0  # of a scheduler that answered before
_RECOUNT = 0.5
_WARNING, _PATIENCE = 3.0, 60.0  # without workers

# All that is used of Dask's private API: its executor has no public way to these.
_PRIVATE = "_client", "_kwargs", "_shutdown"
_PATIENCE_SETTING = "distributed.scheduler.no-workers-timeout"
_ADDRESS = re.compile(r"((tcp|tls|wss?)://)?(\[[\da-fA-F:]+\]|[\w.-]+):(?P<port>\d{1,5})")
_LOST = (
    "The Dask scheduler has stopped answering, or its client was closed. Start it again, and then "
    "the job."
)


class WorkersDied(SolverError):
    """Each worker that was given a task ended abruptly."""


@contextmanager
def connected(address: str | None) -> Iterator[Executor | None]:
    """The executor of the scheduler at `address`, if there is an address."""
    if address is None:
        yield None
        return
    if not (found := _ADDRESS.fullmatch(address)) or not 0 < int(found["port"]) < 2**16:
        raise InputError(
            f"{address!r} is not the address of a scheduler. Write it as tcp://HOST:PORT, as "
            "`dask scheduler` prints it."
        )
    import asyncio

    distributed = require("distributed", "cluster")

    async def greet() -> None:  # a Client would wait for ever on a port that stays silent
        security = distributed.Security().get_connection_args("client")
        async with distributed.rpc(address, connection_args=security) as server:
            if (kind := (await server.identity())["type"]) != "Scheduler":
                raise OSError(f"it is a {kind}")

    try:
        asyncio.run(asyncio.wait_for(greet(), CONNECTING))
        client = distributed.Client(address, timeout=CONNECTING, set_as_default=False)
    except Exception as error:
        why = str(error) or f"no reply in {CONNECTING:g} s"
        raise InputError(
            f"No Dask scheduler answers at {address} ({why}). Check the address that "
            "`dask scheduler` printed, and that it still runs."
        ) from error
    try:
        yield client.get_executor()
    finally:
        with suppress(Exception):  # which would hide the error of a scheduler that has gone
            client.close()


def as_cluster(executor: Executor) -> Executor:
    """A `Cluster` for Dask's executor.

    Should a private name go, that executor serves as any other. The scheduler then needs argrad.
    """
    is_dask = type(executor).__module__.partition(".")[0] == "distributed"
    return Cluster(executor) if is_dask and set(_PRIVATE) <= set(dir(executor)) else executor


class Cluster(Executor):
    """In place of a client's own executor, whose options it keeps.

    That one hashes the arguments of each task, takes equal tasks for one, and needs the scheduler
    to import argrad. Here a task is `pickle.loads` of some bytes, and its result is bytes too.
    """

    def __init__(self, executor: Any) -> None:
        self._theirs, self._client = executor, executor._client
        if self._client.asynchronous:
            raise InputError("argrad waits for its solves: pass a Client that is not asynchronous.")
        self._name = f"argrad-{uuid.uuid4().hex}"
        self._threads, self._counted = 0, -math.inf
        self._empty_since: float | None = None

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        import asyncio

        import cloudpickle

        self._check_open()
        sealed = pickle.dumps(_Sealed(cloudpickle.dumps(partial(fn, *args, **kwargs))))
        options = self._theirs._kwargs | {"key": (self._name, uuid.uuid4().hex)}
        task = self._client.submit(pickle.loads, sealed, **options)
        return asyncio.run_coroutine_threadsafe(_outcome(task), self._client.loop.asyncio_loop)

    def threads(self) -> int:
        """At least 1. Whoever waits for a task keeps asking, and so learns that it cannot end."""
        self._check_open()
        if (since := time.monotonic() - self._counted) > _RECOUNT:
            try:
                self._threads = sum(self._client.nthreads(callback_timeout=_SILENCE).values())
            except Exception as error:
                raise SolverError(_LOST) from error
            if self._threads or since > _WARNING:  # a pause between batches is no waiting
                self._empty_since = None
            self._counted = time.monotonic()
            if not self._threads:
                self._wait_for_workers()
        return self._threads or 1

    def _wait_for_workers(self) -> None:
        from dask import config, utils

        if self._empty_since is None:
            self._empty_since = self._counted
        patience = utils.parse_timedelta(config.get(_PATIENCE_SETTING, None) or _PATIENCE)
        fact = f"The scheduler at {self._client.scheduler.address} has no workers"
        if (waited := self._counted - self._empty_since) >= patience:
            self._empty_since = None
            raise SolverError(
                f"{fact}, and none came in {patience:g} s. Start some with `dask worker`, or wait "
                f"longer by Dask's setting {_PATIENCE_SETTING}."
            )
        if waited >= min(_WARNING, patience / 4):
            warnings.warn(f"{fact}. Waiting up to {patience:g} s for one.", stacklevel=1)

    def _check_open(self) -> None:
        if self._theirs._shutdown:
            raise SolverError("The executor was shut down. Make a new one: client.get_executor().")
        if self._client.status != "running":
            raise SolverError(_LOST)

    def share(self, key: str, content: bytes) -> Callable[[], None]:
        """Leave bytes with the scheduler for `shared`, until the result is called or we are gone.

        As a task's argument or dependency they would travel again and again, since Dask drops
        spare copies.
        """
        from distributed import SchedulerPlugin

        class Cleanup(SchedulerPlugin):  # type: ignore[misc]
            """It is local, so that it travels by value."""

            idempotent = True

            def remove_client(self, scheduler: Any, client: str) -> None:
                store = scheduler.task_metadata.get("argrad", {})
                for key in [key for key, own in store.items() if not own or own[0] == client]:
                    del store[key]

        self.threads()  # which, unlike the next two calls, gives up on a silent scheduler
        client, keys = self._client, ["argrad", key]
        client.register_plugin(Cleanup(), name="argrad")
        client.set_metadata(keys, (client.id, content))

        def withdraw() -> None:  # the garbage collector may call it on any thread: it cannot wait
            if client.status == "running":
                client.loop.add_callback(_quietly, client.scheduler.set_metadata, keys=keys)

        return withdraw


def shared(key: str) -> bytes | None:
    """On a worker: what `Cluster.share` left. None elsewhere."""
    if (distributed := sys.modules.get("distributed")) is None:
        return None
    try:
        worker = distributed.get_worker()
    except ValueError:
        return None
    found = distributed.sync(
        worker.loop, worker.scheduler.get_metadata, keys=["argrad", key], default=None
    )
    return bytes(found[1]) if found else None


async def _quietly(request: Callable[..., Any], **arguments: Any) -> None:
    with suppress(OSError, RuntimeError):  # the client has closed since
        await request(**arguments)


async def _outcome(task: Any) -> Any:
    """Cancelling this releases the task, which then does not start."""
    from distributed import KilledWorker
    from distributed.client import FutureCancelledError

    try:
        return pickle.loads(await task)
    except KilledWorker as error:
        raise WorkersDied(
            f"{error.allowed_failures + 1} workers died in turn during one task, the last at "
            f"{error.last_worker.address}. The solver crashes or lacks memory: see their logs."
        ) from error
    except FutureCancelledError as error:
        raise SolverError(_LOST) from error
    except ImportError as error:
        if (error.name or "").partition(".")[0] != "argrad":
            raise
        raise SolverError(_mismatch("no argrad, or an older one", _release())) from error
    finally:
        task.release()


class _Sealed:
    """Unpickling it makes the call."""

    def __init__(self, call: bytes) -> None:
        self.call = call

    def __reduce__(self) -> tuple[Any, ...]:
        return unseal, (_release(), self.call)


def unseal(release: str, call: bytes) -> bytes:
    """On a worker. Clients of every release call this by its name, to learn that they differ."""
    import cloudpickle

    if release != _release():
        raise SolverError(_mismatch(_release(), release))
    return bytes(cloudpickle.dumps(pickle.loads(call)()))


def _release() -> str:
    python = "{}.{}".format(*sys.version_info)
    return f"argrad {sys.modules['argrad'].__version__} on Python {python}"


def _mismatch(theirs: str, ours: str) -> str:
    return f"A Dask worker has {theirs}, but the client has {ours}. Install that on every worker."
