import jax
import numpy as np
import pytest
from conftest import mesh_of
from jax import P

import iree_collectives
from iree_collectives import strided

GROUPING = strided.Grouping(stride=4, size=4)
X, GRADIENT = np.random.default_rng(0).integers(-9, 9, (2, 16, 3)).astype("f4")
# With whether each reduces going forward, and going back.
VARIANTS = [
    (strided.all_reduce, True, True),
    (strided.all_reduce_identical_inputs, False, True),
    (strided.all_reduce_identical_grad_inputs, True, False),
]


def by_rank(function, check_vma=True):
    return jax.jit(jax.shard_map(function, mesh=mesh_of(16), in_specs=P("x"), out_specs=P("x"), check_vma=check_vma))


def group_sums(rows):
    return np.tile(rows.reshape(4, 4, -1).sum(0), (4, 1))


def check(function, argument, reduces):
    for reduction, divisor, check_vma in [("sum", 1, True), ("mean", 4, False)]:
        program = by_rank(lambda x, reduction=reduction: function(x, reduction), check_vma)
        expected = group_sums(argument) / divisor if reduces else argument
        np.testing.assert_array_equal(iree_collectives.compile(program, argument)(argument), expected)
        assert ("replica_groups" in program.lower(argument).as_text()) == reduces


@pytest.mark.parametrize(("variant", "reduces", "_"), VARIANTS)
def test_forward_value(variant, reduces, _):
    check(lambda x, reduction: variant(x, "x", GROUPING, reduction), X, reduces)


@pytest.mark.parametrize(("variant", "_", "reduces"), VARIANTS)
def test_gradient(variant, _, reduces):
    def pull_back(gradient, reduction):
        return jax.vjp(lambda x: variant(x, "x", GROUPING, reduction), 0 * gradient)[1](gradient)[0]

    check(pull_back, GRADIENT, reduces)


def test_a_grouping_that_does_not_divide_the_ranks_is_refused():
    assert strided.Grouping(2, 2).groups(8) == [[0, 2], [1, 3], [4, 6], [5, 7]]
    assert strided.Grouping(4).groups(8) == [[0, 4], [1, 5], [2, 6], [3, 7]]
    with pytest.raises(ValueError, match="does not divide"):
        strided.Grouping(3, 2).groups(8)


SCATTER_REDUCE_GATHER = """
import jax, numpy as np, iree_collectives
from iree_collectives.strided import Grouping, all_gather, all_reduce, reduce_scatter
jax.config.update("jax_num_cpu_devices", 8)
within, across = Grouping(2, 2), Grouping(4, 2)

def body(x):
    shard = all_reduce(reduce_scatter(x[0], "x", within), "x", across)
    return all_gather(shard, "x", within)[None], all_gather(shard, "x", within, x.shape)

function = jax.shard_map(body, mesh=jax.sharding.Mesh(jax.devices(), "x"), in_specs=jax.P("x"), out_specs=jax.P("x"))
for shape in [(2, 2), (3, 3)]:
    x = np.random.default_rng(0).integers(0, 99, (8, *shape)).astype("f4")
    flat, restored = iree_collectives.compile(function, x)(x)
    sums = np.stack([x[rank % 2 :: 2].sum(0) for rank in range(8)])
    np.testing.assert_array_equal(restored, sums)
    np.testing.assert_array_equal(flat, np.pad(sums.reshape(8, -1), [(0, 0), (0, x[0].size % 2)]))
print("right")
"""


def test_scatter_reduce_and_gather_give_the_group_sum_on_two_processes(run):
    assert run("python", "-c", SCATTER_REDUCE_GATHER, processes=2).stdout.count("right") == 2
