#!/bin/sh
# Sixteen steps on two ranks, with no launcher. The weights are loaded once.
. "$(dirname "$0")/../scratch.sh"

python -c "
import numpy as np
random = np.random.default_rng(0)
np.save('x.npy', random.random((16, 4, 4), 'f4'))
np.save('weights.npy', random.random((2, 4, 4), 'f4'))"

iree-collectives-compile "$example/program.mlir" -o matmul.vmfb
run_rank --module_filepath=matmul.vmfb --ranks 2 --steps 16 \
  --step-arg broadcast=x.npy --arg each=weights.npy --result each=y.npy

python -c "
import numpy as np
x, weights, y = (np.load(f'{name}.npy') for name in ('x', 'weights', 'y'))
print(y.shape, 'equal to NumPy:', np.allclose(y, x[:, None] @ weights))"
