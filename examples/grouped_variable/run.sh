#!/bin/sh
# Eight ranks on two processes. Even ranks start from row 0 of the variable, and odd ranks from row 1.
. "$(dirname "$0")/../scratch.sh"

python -c "import numpy as np; np.save('data.npy', np.arange(8, dtype='f4').reshape(2, 4))"

iree-collectives-compile "$example/program.mlir" -o grouped.vmfb
mpirun --oversubscribe --timeout 60 -n 2 run_rank --module_filepath=grouped.vmfb \
  --arg groups:2:4=data.npy --result each=result.npy

python -c "import numpy as np; print(np.load('result.npy'))"
