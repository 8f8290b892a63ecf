"""What the hosts of one job tell each other.

They talk through the coordinator's key-value store and not through the devices, whose collectives
time out while one host is still decoding its images.
"""

import itertools
import json
import time
import uuid
from typing import Any

import jax
from etils import epath
from jax._src.distributed import global_state

from diffnat_jax import files
from diffnat_jax.errors import require

_A_WEEK_MS = 7 * 24 * 3600 * 1000
_MARKER_WAIT = 10  # seconds, since a network file system may show a new file late
_rounds = itertools.count()


def host_count() -> int:
    return jax.process_count()


def is_main_host() -> bool:
    return jax.process_index() == 0


def host_rows(batch_size: int) -> slice:
    """This host's part of a global batch."""
    size = batch_size // host_count()
    return slice(jax.process_index() * size, (jax.process_index() + 1) * size)


def exchange(value: object, index: int, count: int) -> list[Any]:
    """Every process's JSON value, by its index. It works before the devices have started."""
    if count == 1:
        return [value]
    client: Any = global_state.client
    key = f"diffnat/exchange/{next(_rounds)}"
    client.key_value_set(f"{key}/{index}", json.dumps(value))
    texts = (client.blocking_key_value_get(f"{key}/{i}", _A_WEEK_MS) for i in range(count))
    return list(map(json.loads, texts))


def gather(value: object) -> list[Any]:
    return exchange(value, jax.process_index(), host_count())


def wait_for_hosts() -> None:
    gather(None)


def on_all_hosts(condition: bool) -> bool:
    """Hosts must take the same branch wherever it decides what the devices run."""
    return all(gather(condition))


def require_same(value: object, what: str, advice: str) -> None:
    """pmap takes each host's word that its copy of the weights is the others'."""
    values = gather(files.digest(value))
    others = [str(host) for host, own in enumerate(values) if own != values[0]]
    require(not others, f"Host 0 and host {', '.join(others)} differ in {what}. {advice}")


def require_shared(folder: epath.Path) -> None:
    """Refuses a path that is another folder on some host, by leaving a file there."""
    if host_count() == 1:
        return
    name = f".host-{uuid.uuid4().hex}"
    if is_main_host():
        files.write_bytes(folder / name, b"")
    marker, deadline = folder / gather(name)[0], time.monotonic() + _MARKER_WAIT
    while marker.name not in files.entries(folder) and time.monotonic() < deadline:
        time.sleep(0.5)
    others = [str(host) for host, sees in enumerate(gather(marker.exists())) if not sees]
    if is_main_host():
        marker.unlink()
    require(
        not others,
        f"Host {', '.join(others)} does not see the files that host 0 writes in the run directory "
        f"(here {folder}). Choose a --workdir on a shared file system, or a gs:// path.",
    )
