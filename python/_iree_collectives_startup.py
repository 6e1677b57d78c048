"""Tells the processes that `jax.distributed` has joined if this one exits before it has started its devices.

JAX loads a plugin only as it starts them. So Python imports this as it starts, if `JAX_PLATFORMS` asks for us.
"""

import atexit
import contextlib
import os
import sys
import threading

_PROCESS = os.getpid()


def _tell_the_others() -> None:
    state = getattr(sys.modules.get("jax._src.distributed"), "global_state", None)
    if state is None or state.coordinator_address is None or state.client is None or os.getpid() != _PROCESS:
        return
    reason = f"process {state.process_id} exited before it started its devices; see its log"
    # `launcher/pmi.rs` reads this. The key is taken if the process has come.
    with contextlib.suppress(RuntimeError):
        state.client.key_value_set(f"iree_collectives/pmi/1/{state.process_id}", f'{{"Err": "{reason}"}}')


# JAX waits for the others as it exits. This hook runs just before all of those, and the last to register goes first.
threading._register_atexit(atexit.register, _tell_the_others)  # type: ignore[attr-defined]
