"""What JAX imports whenever it starts. It loads nothing more unless `JAX_PLATFORMS` asks for us."""

from typing import NoReturn

import jax

_PLATFORM = "iree_collectives"


def initialize() -> None:
    if _PLATFORM not in (getattr(jax.config, "jax_platforms", None) or "").split(","):
        return
    from iree_collectives import Error

    try:
        from iree_collectives._backend import register
    except Error as error:
        _refuse(error)
    else:
        register()


def _refuse(error: Exception) -> None:
    """JAX would log an error from here, go on, and end by saying that it knows of no such backend."""
    from jax.extend.backend import register_backend_factory

    def start() -> NoReturn:
        raise error

    register_backend_factory(_PLATFORM, start)
