"""Starting Ray locally, and joining a cluster."""

import re
import shutil
import socket
import subprocess

import pytest
import zarr
from helpers import (
    assert_command_fails,
    assert_command_succeeds,
    build_command_line,
    build_run_arguments,
    read_directory_contents,
)
from processes import build_namespace_prefix


@pytest.mark.parametrize(("bank_fixture", "recipe"), [("bank", "pretrain"), ("real_bank", "sourcebank")])
def test_the_store_does_not_depend_on_the_worker_count(request, bank_fixture, tmp_path, recipe):
    bank = request.getfixturevalue(bank_fixture)
    for worker_count in (1, 2):
        result = assert_command_succeeds(
            *build_run_arguments(
                bank, tmp_path / str(worker_count), 70, workers=worker_count, recipe=recipe, overrides={}
            )
        )
    assert "2 workers" in result.out and ("synthetic" in result.err) == (bank_fixture == "bank")
    assert read_directory_contents(tmp_path / "1") == read_directory_contents(tmp_path / "2")
    assert zarr.open_group(tmp_path / "2")["audio"].shape == (70, 4, 96000)


def test_a_local_run_uses_only_loopback_addresses(bank, tmp_path):
    # In a separate network namespace, an outbound connection appears in the trace but cannot reach any host.
    # The routable address gives Ray an alternative to loopback.
    network_setup = "ip link set lo up && ip address add 192.0.2.1/32 dev lo && ip route add default dev lo"
    namespace_prefix = build_namespace_prefix("--net", network_setup)
    if not shutil.which("strace"):
        pytest.skip("needs strace")
    strace_prefix = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-e",
        "trace=bind,connect,sendto,sendmsg,sendmmsg,listen",
        "-yy",
        "-o",
        tmp_path / "trace",
    ]
    subprocess.run(
        [
            *namespace_prefix,
            *strace_prefix,
            *build_command_line(build_run_arguments(bank, tmp_path / "out", 300, workers=2)),
        ],
        check=True,
    )
    lines = (tmp_path / "trace").read_text().splitlines()
    listen_calls = [line for line in lines if re.search(r"listen\(\d+<TCP", line)]
    outbound_calls = [line for line in lines if "sa_family=AF_INET" in line and "bind(" not in line]
    assert listen_calls and outbound_calls
    assert not [line for line in listen_calls + outbound_calls if not re.search(r'127\.0\.0\.1|\[::1\]|"::1"', line)]


def test_an_unreachable_cluster_address_is_reported_without_retries(bank, tmp_path):
    with socket.socket() as reserved_socket:  # bound but not listening, so connections are rejected
        reserved_socket.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved_socket.getsockname()[1]}"
        error = assert_command_fails(*build_run_arguments(bank, tmp_path, 2, workers=None), "--address", address)
    assert f"cannot join the Ray cluster at {address}" in error
