"""A head with no CPUs, and two worker nodes with a cache each. A line on stdin kills one node."""

import os
import sys

from zoomsr.cluster.private_ray import ADDRESS_PREFIX, configure_ray

NODE_OPTIONS = {"object_store_memory": 80 << 20, "include_dashboard": False}
NON_CUDA_GPU = {"accelerator_type:M1": 1}
FAST_HEALTH_CHECK = {"health_check_period_ms": 500, "health_check_initial_delay_ms": 0}

with configure_ray(is_private=True):
    from ray.cluster_utils import Cluster

    head_options = {"num_cpus": 0, "_system_config": FAST_HEALTH_CHECK, **NODE_OPTIONS}
    cluster = Cluster(True, head_node_args=head_options)
    for name in ("first", "second"):
        os.environ["ZOOMSR_CACHE"] = f"{sys.argv[1]}/{name}"
        cluster.add_node(num_cpus=1, num_gpus=1, resources=NON_CUDA_GPU, **NODE_OPTIONS)
    print(ADDRESS_PREFIX + cluster.address, flush=True)
    for _ in sys.stdin:
        cluster.remove_node(next(iter(cluster.worker_nodes)), allow_graceful=False)
        print("killed", flush=True)
    cluster.shutdown()
