"""A stand-in for a TPU slice of two hosts, since XLA cannot join processes on CPUs.

Each process has all four devices and runs the whole program, but behaves as a host that can reach only two: it is given
only its own rows, and can read only its own shards. Gloo takes the place of the links between the chips.
"""

import torch
import torch.distributed as dist

ENVIRONMENT = {
    "CPU_NUM_DEVICES": "4",
    "GLOO_SOCKET_IFNAME": "lo",
    # Optimising these small graphs would take most of the time.
    "XLA_FLAGS": "--xla_backend_optimization_level=0 --xla_cpu_use_fusion_emitters=false",
}


def behave_as_one_of_two_hosts():
    from torch_xla import runtime
    from torch_xla.core import xla_model
    from torch_xla.distributed.spmd import ShardingSpec, XLAShardedTensor

    send, shards = xla_model.send_cpu_data_to_device, XLAShardedTensor.local_shards.fget

    def send_own_rows(rows, device, sharding):
        assert sharding.minibatch and len(rows) % 2 == 0
        dist.all_gather(parts := [torch.empty_like(rows) for _ in range(2)], rows)
        # A host's place in the mesh need not be its rank.
        return send(torch.cat(parts[::-1]), device, ShardingSpec(sharding.mesh, sharding.partition_spec))

    runtime.addressable_runtime_device_count = lambda: 2
    xla_model.send_cpu_data_to_device = send_own_rows
    XLAShardedTensor.local_shards = property(lambda tensor: shards(tensor)[2 - 2 * dist.get_rank() :][:2])
