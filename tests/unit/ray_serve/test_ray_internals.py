"""All that we use of Ray's and that Ray does not promise. Run this on an upgrade.

It shows that each thing is still there, with the same parameters. That it still acts
the same is for `tests/serving` and `tests/cluster` to show.
"""

import ast
import inspect
from pathlib import Path

import pytest
import ray
from ray.serve._private import common, logging_utils, replica, utils

from drystream.ray_serve.applications import NODE_ENVIRONMENT
from harness.internals import (
    PACKAGE,
    check_in_library,
    check_still_used,
    unlisted_private_names,
    uses,
)

ROUTER = "ray.serve.request_router:RequestRouter"
SERVE = "ray.serve._private"
RESULT = f"{SERVE}.replica_result:ReplicaResult"
WORKER = "ray._private.worker:Worker"

INTERNALS = [
    *uses(
        "ray_serve/routing/linking_router.py ray_serve/routing/prefix_router.py",
        "A call is counted early, and a reply that has begun keeps its replica.",
        f"{ROUTER}._choose_replica_for_request(self, pending_request, *, is_retry=...)",
    ),
    *uses(
        "ray_serve/routing/linking_router.py ray_serve/routing/fair_router.py",
        "A call is counted early, and a place goes to the choice of the lowest rank.",
        f"{ROUTER}._fulfill_next_pending_request(self, replica, request_metadata=...)",
    ),
    *uses(
        "ray_serve/routing/fair_router.py",
        "The choices of one HTTP request wait in the queue under one ID.",
        f"{ROUTER}._get_pending_request_matching_internal_request_id"
        "(self, request_metadata=...)",
        f"{ROUTER}._pending_requests_to_fulfill",
    ),
    *uses(
        "ray_serve/routing/linking_router.py",
        "Our routers make links, and otherwise choose as Serve's own does.",
        f"{ROUTER}.create_replica_wrapper(self, replica_info)",
        f"{ROUTER}.on_send_request(self, replica_id)",
        f"{ROUTER}.on_new_queue_len_info(self, replica_id, num_ongoing_requests)",
        f"{SERVE}.request_router.pow_2_router:PowerOfTwoChoicesRequestRouter",
    ),
    *uses(
        "ray_serve/link/serve_caller.py",
        "A link takes the place of gRPC under a router.",
        "ray.serve.request_router:RunningReplica.try_send_request"
        "(self, pr, with_rejection)",
        f"{SERVE}.common:RequestMetadata._by_reference",
        f"{SERVE}.common:RequestMetadata._on_separate_loop",
        f"{RESULT}.get_rejection_response(self)",
        f"{RESULT}.get_async(self)",
        f"{RESULT}.__anext__(self)",
        f"{RESULT}.add_done_callback(self, callback)",
        f"{RESULT}.cancel(self)",
        on="LinkedReplica metadata _LinkedResult",
    ),
    *uses(
        "ray_serve/link/serve_replica.py",
        "A link finds Serve's replica in its process.",
        f"{WORKER}.actors",
        on="worker",
    ),
    *uses(
        "ray_serve/link/serve_replica.py",
        "A link hands its calls to Serve's replica, as gRPC does.",
        f"{SERVE}.replica:ReplicaActor._replica_impl",
        f"{SERVE}.replica:Replica._event_loop",
        f"{SERVE}.replica:Replica.handle_request_with_rejection"
        "(self, request_metadata, *request_args, **request_kwargs)",
        f"{SERVE}.common:StreamingHTTPRequest"
        "(asgi_scope, *, proxy_actor_name=..., receive_asgi_messages=...)",
    ),
    *uses(
        "ray_serve/link/serve_replica.py",
        "A full replica grants claims, and a held one takes calls after its drain.",
        f"{SERVE}.replica:Replica._can_accept_request(self, request_metadata)",
        f"{SERVE}.replica:Replica._semaphore",
        f"{SERVE}.replica:Replica._quiescing",
        f"{SERVE}.replica:Replica.get_num_ongoing_requests(self)",
        f"{SERVE}.replica:Replica.max_ongoing_requests",
        f"{SERVE}.utils:Semaphore._get_value_fn",
    ),
    *uses(
        "gateway/proxy/middleware.py",
        "The middleware has to know whose request it has.",
        f"{SERVE}.http_util:RequestIdMiddleware._app",
        f"{SERVE}.proxy:GenericProxy.proxy_router",
        f"{SERVE}.proxy_router:ProxyRouter.match_route(self, target_route)",
        f"{SERVE}.proxy_router:ProxyRouter.endpoints",
        on="app _routes",
    ),
    *uses(
        "ray_serve/reload.py",
        "Replicas share a verdict on new settings, and read the state of Serve.",
        "ray.experimental.internal_kv:_internal_kv_get(key, *, namespace=...)",
        "ray.experimental.internal_kv:_internal_kv_put"
        "(key, value, overwrite=..., *, namespace=...)",
        "ray.serve.context:_get_global_client(raise_if_no_controller_running=...)",
        f"{SERVE}.client:ServeControllerClient.get_serve_details(self)",
    ),
    *uses(
        "model/deployment.py",
        "The cause of a failed start is in the engine's output.",
        f"{WORKER}.get_out_file_path(self)",
        f"{WORKER}.get_err_file_path(self)",
    ),
    *uses(
        "ray_serve/nodes.py",
        "A replica stays on one node if the autoscaler can add a large enough one.",
        "ray._private.state:state.get_cluster_config()",
    ),
    *uses(
        "cli/remote.py",
        "It deploys as `serve deploy` does.",
        "ray.dashboard.modules.serve.sdk:ServeSubmissionClient",
        "ray.dashboard.utils:get_address_for_submission_client(address)",
    ),
]

WORDS = [
    # The keywords and hooks that a function of Ray's reads, and the file that has them.
    ("_check_exists", ray.serve.get_deployment_handle, "gateway/deployment.py"),
    ("_blocking", ray.serve.delete, "cli/local.py"),
    ("_node_ip_address", ray.init, "cli/local.py"),
    ("_metrics_export_port", ray.init, "cli/local.py"),
    ("__serve_build_asgi_app__", replica, "gateway/deployment.py"),
    ("serve_access_log", logging_utils, "ray_serve/replica_tuning.py"),
    ("log_to_stderr", logging_utils, "ray_serve/replica_tuning.py"),
]

PUBLIC_MODULES = {
    "ray",
    "ray.exceptions",
    "ray.serve",
    "ray.serve.autoscaling_policy",
    "ray.serve.config",
    "ray.serve.exceptions",
    "ray.serve.handle",
    "ray.serve.request_router",
    "ray.util.metrics",
    "ray.util.scheduling_strategies",
}


def imported_modules(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module


def ray_modules(file):
    return {name for name in imported_modules(file) if name.split(".")[0] == "ray"}


FILES = [file for file in PACKAGE.rglob("*.py") if ray_modules(file)]
FILES.append(PACKAGE / "gateway/proxy/middleware.py")


@pytest.mark.parametrize("internal", INTERNALS, ids=lambda internal: internal.name)
def test_ray_still_has(internal):
    check_in_library(internal)
    check_still_used(internal)


@pytest.mark.parametrize(("word", "reader", "file"), WORDS, ids=lambda value: "")
def test_ray_still_reads(word, reader, file):
    assert word in inspect.getsource(reader)
    assert word in (PACKAGE / file).read_text()


def test_ray_still_reads_the_variables():
    source = "".join(
        file.read_text()
        for folder in ("serve/_private", "_private", "_common")
        for file in (Path(ray.__file__).parent / folder).rglob("*.py")
    )
    variables = [*NODE_ENVIRONMENT, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "RAY_USE_TLS"]
    assert [name for name in variables if f'"{name}"' not in source] == []


def test_a_gateways_log_file_still_has_the_name_that_hints_are_read_from():
    kind = common.ServeComponentType.REPLICA
    name = utils.get_component_file_name("app_gateway", "id", kind, ".log")
    assert Path(name).match("replica_*_gateway_*.log")


def test_the_table_lists_every_underscore_name():
    not_rays = ["ray_processes.py: _exit", "ray_metrics.py: _labels"]
    assert unlisted_private_names(FILES, INTERNALS) == not_rays


def test_the_table_lists_every_underscore_keyword():
    keywords = {
        node.arg
        for file in FILES
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.keyword) and node.arg and node.arg.startswith("_")
    }
    assert keywords <= {word for word, _, _ in WORDS}


def test_the_table_lists_every_import_from_an_internal_module():
    listed = {internal.path.partition(":")[0] for internal in INTERNALS}
    listed.add("ray.experimental")  # for its `internal_kv`
    imported = {name for file in FILES for name in ray_modules(file)}
    assert imported - PUBLIC_MODULES - listed == set()
