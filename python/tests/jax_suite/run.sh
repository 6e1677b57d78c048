#!/bin/bash
# Runs JAX's own test files on the backend: run.sh FOLDER [NAME...], where a name is a file's without `_test.py`.
set -u
SHARDED="array custom_partitioning debugging_primitives multi_device mutable_array pjit pmap python_callback shard_map"
ALONE="aot api array_interoperability checkify fft image lax lax_autodiff lax_control_flow lax_numpy lax_numpy_einsum
lax_numpy_indexing lax_numpy_reducers lax_numpy_setops lax_scipy lax_scipy_sparse lax_vmap linalg nn ode random random_lax
scipy_signal scipy_stats sparse_bcoo_bcsr"
# The others are for GPUs, TPUs, or XLA's own transport.
PROCESSES="all_gather all_reduce all_to_all array axis_index device_id host_callback key_value_store multihost_utils pjit
pmap wait_barrier"

PYTHONPATH=$(realpath "$(dirname "$0")")
export PYTHONPATH JAX_PLATFORMS=iree_collectives,cpu
cd "$1" || exit
shift
# shellcheck disable=SC2046,SC2086
[ $# -gt 0 ] || set -- $SHARDED $ALONE $(printf 'multiprocess/%s ' $PROCESSES)

# A crash, or five minutes without an answer, costs one test.
PYTEST=(python -B -m pytest --quiet --color=no --tb=line -p on_the_ranks -p no:cacheprovider
  -o faulthandler_timeout=300 -o faulthandler_exit_on_timeout=true)
status=0
for name in "$@"; do
  echo "$name"
  if [[ $name = multiprocess/* ]]; then
    IREE_COLLECTIVES_RANKS=8 mpirun --oversubscribe --timeout 1800 -n 4 "${PYTEST[@]}" "${name}_test.py"
  else
    ranks=$([[ " $SHARDED " = *" $name "* ]] && echo 8 || echo 1)
    IREE_COLLECTIVES_RANKS=$ranks "${PYTEST[@]}" --numprocesses auto --max-worker-restart 100 "${name}_test.py"
  fi || status=1
done
exit $status
