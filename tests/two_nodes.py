"""Run a two-node Ray cluster on loopback, print its connection details, and shut it down when stdin closes."""

import json
import os
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from scenegen.cluster.start import create_loopback_environment

# Unlike ray.init, a cluster posts one usage report even with usage statistics disabled. This server receives it.
usage_server = HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler)
threading.Thread(target=usage_server.serve_forever, daemon=True).start()

with create_loopback_environment() as environment:
    os.environ.update(environment, RAY_USAGE_STATS_REPORT_URL=f"http://127.0.0.1:{usage_server.server_port}")
    from ray.cluster_utils import Cluster

    node_options = {"num_cpus": 1, "object_store_memory": 200_000_000, "include_dashboard": False}
    fast_health_checks = {
        "health_check_initial_delay_ms": 0,
        "health_check_period_ms": 500,
        "health_check_failure_threshold": 3,
    }
    cluster = Cluster(initialize_head=True, head_node_args=node_options | {"_system_config": fast_health_checks})
    try:
        os.environ["SCENEGEN_CACHE"] = sys.argv[1]  # the second node has a separate cache
        second_node = cluster.add_node(**node_options)
        cluster.wait_for_nodes()
        details = {
            "address": cluster.address,
            "second_raylet": second_node.all_processes["raylet"][0].process.pid,
            "environment": {name: value for name, value in os.environ.items() if name.startswith("RAY_")},
        }
        print("READY", json.dumps(details), flush=True)
        sys.stdin.read()
    finally:
        cluster.shutdown()
