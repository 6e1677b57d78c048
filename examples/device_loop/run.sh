#!/bin/sh
# A loop that stays on the device, fed by host streams. Both inputs hold 20 transfers for 2 ranks.
. "$(dirname "$0")/../scratch.sh"

python -c "
import numpy as np
for seed, name in enumerate(('a', 'b')):
    np.save(f'{name}.npy', np.random.default_rng(seed).random((20, 2, 4), 'f4'))"

iree-collectives-compile "$example/program.mlir" -o loop.vmfb
run_rank --module_filepath=loop.vmfb --ranks 2 \
  --stream-in 1:each=a.npy --stream-in 2:each=b.npy --stream-out 3:each=sums.npy

python -c "
import numpy as np
a, b, sums = (np.load(f'{name}.npy') for name in ('a', 'b', 'sums'))
print(sums.shape, 'equal to NumPy:', np.allclose(sums, a[:10] + b[0::2] + b[1::2]))"
