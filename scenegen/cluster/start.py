"""Join a Ray cluster, or start a local Ray instance that listens only on loopback and contacts no other host."""

import atexit
import logging
import os
import secrets
import site
import socket
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from scenegen.support.errors import ScenegenError
from scenegen.support.system_resources import count_usable_cores

_OBJECT_STORE_BYTES = 100_000_000  # task results are a few integers; Ray's default is 30 % of the memory
_CONNECT_TIMEOUT_S = 10
_AUTH_TOKEN = secrets.token_hex(32)  # one per process, because Ray caches the first token that it reads


@contextmanager
def _override_environment(values: Mapping[str, str]) -> Iterator[None]:
    """Set the environment variables `values`, and restore the previous ones when the context exits."""
    previous_values = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in previous_values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def create_loopback_environment() -> Iterator[dict[str, str]]:
    """Yield the environment variables that restrict new Ray processes to the loopback interface."""
    # Use /tmp regardless of TMPDIR, because the paths of Ray's Unix sockets must be short.
    with tempfile.TemporaryDirectory(prefix="scenegen-", dir="/tmp", ignore_cleanup_errors=True) as directory:
        # Unless this file exists in HOME, Ray queries the metadata endpoints of three cloud providers,
        # even with the dashboard and usage statistics disabled.
        Path(directory, "ray_bootstrap_config.yaml").write_text("{}\n")
        yield {
            "HOME": directory,
            "PYTHONUSERBASE": site.getuserbase(),  # its default depends on HOME
            "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN", _AUTH_TOKEN),  # otherwise Ray searches HOME for one
            "RAY_TMPDIR": directory,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # otherwise Ray replaces loopback with the routable address
            "RAY_USAGE_STATS_ENABLED": "0",
        }


def _join_cluster(address: str) -> None:
    import ray

    try:
        if address != "auto":
            # Test the connection first, because Ray retries an unreachable address for many minutes.
            url = urlsplit(address if "://" in address else f"//{address}")
            if not (url.hostname and url.port):
                raise ValueError("expected HOST:PORT or auto")
            socket.create_connection((url.hostname, url.port), timeout=_CONNECT_TIMEOUT_S).close()
        ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        remedy = ""
        if "No node info found" in str(error):
            remedy = (
                ". Run this command on a node of the cluster, or first add this machine to it with "
                f"`ray start --address={address} --num-cpus=0`"
            )
        raise ScenegenError(f"cannot join the Ray cluster at {address}: {error}{remedy}") from None


def _start_local_ray(cleanup: ExitStack, worker_count: int | None, for_streams: bool) -> None:
    import ray
    from ray._private import ray_constants

    home, environment = str(Path.home()), cleanup.enter_context(create_loopback_environment())
    # Ray read RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER into this constant at import, so it must be overridden too.
    cleanup.callback(setattr, ray_constants, "ENABLE_RAY_CLUSTER", ray_constants.ENABLE_RAY_CLUSTER)
    ray_constants.ENABLE_RAY_CLUSTER = False
    with _override_environment(environment):
        ray.init(
            address="local",
            num_cpus=worker_count or count_usable_cores(),
            num_gpus=None if for_streams else 0,  # a program that reads a stream may later request GPUs from Ray
            include_dashboard=False,
            object_store_memory=None if for_streams else _OBJECT_STORE_BYTES,
            logging_level=logging.ERROR,
            log_to_driver=False,
            runtime_env={"env_vars": {"HOME": home}},  # workers read their storage credentials from the real HOME
        )


@contextmanager
def open_ray_session(
    address: str | None, worker_count: int | None = None, *, for_streams: bool = False
) -> Iterator[None]:
    """Join the cluster at `address`, or start Ray locally if it is None. Disconnect when the context exits.

    If Ray is already initialized in this process, that session is used and left running.
    """
    # Under `uv run`, Ray would otherwise upload the working directory and build a second virtual environment.
    with _override_environment({"RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}):
        import ray

    if ray.is_initialized():
        yield
        return
    with ExitStack() as cleanup:
        try:
            if address:
                _join_cluster(address)
            else:
                _start_local_ray(cleanup, worker_count, for_streams)
            yield
        finally:
            ray.shutdown()


def open_persistent_ray_session(address: str | None) -> None:
    """Open a session that lasts until the process exits. Streams need this, because they are never closed."""
    session = ExitStack()
    address = address or os.environ.get("RAY_ADDRESS")  # Ray sets this variable for every submitted job
    session.enter_context(open_ray_session(None if address == "local" else address, for_streams=True))
    atexit.register(session.close)
