import jax
import numpy as np

import iree_collectives

jax.config.update("jax_num_cpu_devices", 4)
mesh = jax.sharding.Mesh(jax.devices(), "x")
total = jax.shard_map(lambda x: jax.lax.psum(x, "x"), mesh=mesh, in_specs=jax.P("x"), out_specs=jax.P())
x = np.arange(8, dtype=np.float32)
print(iree_collectives.compile(total, x)(x))  # [12. 16.]
