#!/bin/sh
# Four processes under mpirun, each with its own shard file.
. "$(dirname "$0")/../scratch.sh"

python -c "
import numpy as np
for rank in range(4):
    np.save(f'input_{rank}.npy', np.arange(1, 5, dtype='f4') + 4 * rank)"

iree-collectives-compile "$example/program.mlir" -o all_reduce.vmfb
mpirun --oversubscribe --timeout 60 -n 4 run_rank --module_filepath=all_reduce.vmfb \
  --inputs 'input_{rank}.npy' --outputs 'output_{rank}.npy'

python -c "
import numpy as np
for rank in range(4):
    print(f'rank {rank}:', np.load(f'input_{rank}.npy').tolist(), '->', np.load(f'output_{rank}.npy').tolist())"
