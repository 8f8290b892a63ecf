"""NVIDIA cards for XLA's GPU compiler to build for, none of which need be attached."""

from typing import NamedTuple

from jax.experimental import topologies


class Card(NamedTuple):
    name: str
    capability: tuple[int, int]
    cores: int  # streaming multiprocessors
    lanes: int  # float32 units in each
    threads: int  # resident on each
    shared_kib: int  # of each
    block_shared_kib: int  # that one block may ask for
    l2_mib: int
    ghz: float
    terabytes_a_second: float
    memory_gb: int


CARDS = {
    "t4": Card("Tesla T4", (7, 5), 40, 64, 1024, 64, 64, 4, 1.59, 0.32, 16),
    "a100": Card("NVIDIA A100-SXM4-40GB", (8, 0), 108, 64, 2048, 164, 163, 40, 1.41, 1.555, 40),
    "h100": Card("NVIDIA H100 80GB HBM3", (9, 0), 132, 128, 2048, 228, 227, 50, 1.98, 3.35, 80),
}


def devices(card, count):
    major, minor = card.capability
    figures = {
        "core_count": card.cores,
        "fpus_per_core": card.lanes,
        "threads_per_core_limit": card.threads,
        "shared_memory_per_core": card.shared_kib * 2**10,
        "shared_memory_per_block_optin": card.block_shared_kib * 2**10,
        "l2_cache_size": card.l2_mib * 2**20,
        "clock_rate_ghz": card.ghz,
        "memory_bandwidth": round(card.terabytes_a_second * 1e12),
        "device_memory_size": card.memory_gb * 10**9,
        # CUDA's limits, which are the same on all of them.
        "threads_per_warp": 32,
        "threads_per_block_limit": 1024,
        "shared_memory_per_block": 48 * 2**10,
        **dict.fromkeys(("registers_per_core_limit", "registers_per_block_limit"), 2**16),
        **dict.fromkeys(("block_dim_limit_y", "block_dim_limit_z"), 2**16 - 1),
        "block_dim_limit_x": 2**31 - 1,
    }
    features = "feature_extension: ACCELERATED_FEATURES" if major >= 9 else ""
    info = " ".join(f"{key}: {value}" for key, value in figures.items())
    info += f" cuda_compute_capability {{ major: {major} minor: {minor} {features} }}"
    target = f'gpu_device_info {{ {info} }} platform_name: "CUDA" '
    target += f'device_description_str: "{card.name}" dnn_version_info {{ major: 9 minor: 10 }}'
    found = topologies.get_topology_desc(
        platform="cuda", target_config=target, topology=f"1x1x{count}"
    )
    return found.devices
