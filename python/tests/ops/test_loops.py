"""Loops update their state in place only where nothing else can see it."""

import jax.numpy as jnp
import numpy as np
import pytest
from checks import assert_as_jax, assert_stablehlo, region
from jax import lax

import iree_collectives


def bump(x, trips, by=1):
    return lax.fori_loop(0, trips, lambda at, it: it.at[at].add(by), x)


def both(body, first, second, trips):
    return lax.fori_loop(0, trips, lambda at, it: body(at, *it), (first, second))


PROGRAMS = {
    "two_loops": lambda x, trips: (bump(x, trips), bump(x, trips, 100), x + 1),
    "in_turn": lambda x, trips: [y := bump(x, trips), bump(y, trips)],
    "nested": lambda x, trips: lax.fori_loop(0, trips, lambda _, total: total + bump(x, trips), x),
    "nested_in_place": lambda x, trips: lax.fori_loop(0, trips, lambda _, it: bump(it, trips), x),
    "twice": lambda x, trips: both(lambda at, a, b: (a.at[at].add(1), b.at[at].add(5)), x, x, trips),
    "previous": lambda x, trips: both(lambda at, a, _: (a.at[at].add(1), a), x, -x, trips),
    "twins": lambda x, trips: both(lambda at, a, b: (a.at[at].add(b[0]),) * 2, x, -x, trips),
    "swapped": lambda x, trips: both(lambda at, a, b: (b, a.at[at].add(1)), x, x, trips),
    "reset": lambda x, trips: both(lambda at, a, b: (x, b + a.at[at].add(1)), -x, -x, trips),
    "dropped": lambda x, trips: lax.while_loop(lambda it: it[1].sum() < 99, lambda it: (it[0] + 1, it[0]), (x, x))[0],
    "zeros": lambda x, trips: [bump(np.zeros(8, "f4"), trips, by) for by in (x[1], x[2])],
    "read_and_updated": lambda x, trips: both(lambda at, a, b: (a[::-1] + b, b.at[at].add(a[0])), x, x, trips),
    "read_then_updated": lambda x, trips: (lax.fori_loop(0, trips, lambda _, it: it * it, x), x.at[trips].add(1)),
    "read_twin": lambda x, trips: both(lambda at, a, b: (b.at[at].add(1) + a,) * 2, x, -x, trips),
    "branch": lambda x, trips: (x, bump(lax.cond(x[1] > 0, lambda: x, lambda: -x), trips)),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_loop_leaves_shared_state_alone(name):
    def function(x, trips):
        return [PROGRAMS[name](x * factor, count) for factor, count in [(2, trips), (3, 3), (4, 0 * trips)]]

    assert_as_jax(function, np.arange(8, dtype="f4"), np.int32(3))


RENAMED = {
    "branch": lambda x, trips: lax.cond(trips > 0, lambda: x, lambda: jnp.sort(-x)),
    "select": lambda x, trips: lax.cond(trips > 0, lambda: x, lambda: np.ones(8, "f4")),
    "no_trip": lambda x, trips: lax.fori_loop(3, trips, lambda _, it: it * it, x),
    "barrier": lambda x, _: lax.optimization_barrier(x),
}


@pytest.mark.parametrize("name", RENAMED)
def test_an_update_reaches_no_other_name_for_its_buffer(name):
    def function(x, trips):
        first, second = 2 * x, 3 * x
        renamed = [RENAMED[name](it, trips) for it in (first, second)]
        return renamed[0].at[trips].add(1), first, second.at[trips].add(1), renamed[1]

    assert_as_jax(function, np.arange(8, dtype="f4"), np.int32(3))


@pytest.mark.parametrize("trips", [0, 2])
def test_a_loop_on_dynamic_shapes_gives_its_own_buffer(trips):
    body = """%p = stablehlo.add %a, %a : $a
        %q = stablehlo.multiply %a, %a : $a
        %one = stablehlo.constant dense<1> : $b
        %loop:3 = stablehlo.while(%n = %b, %u = %p, %v = %q) : $b, $a, $a
        cond {
          %more = stablehlo.compare GE, %n, %one : ($b, $b) -> tensor<i1>
          stablehlo.return %more : tensor<i1>
        } do {
          %fewer = stablehlo.subtract %n, %one : $b
          %sum = stablehlo.add %u, %v : $a
          stablehlo.return %fewer, %sum, %u : $b, $a, $a
        }
        %y = stablehlo.subtract %loop#1, %loop#2 : $a"""
    x = np.arange(300, dtype="f4")
    assert_stablehlo(body, [x, np.int32(trips)], 2 * x if trips else 2 * x - x * x, is_dynamic=True)


@pytest.mark.parametrize("is_taken", [False, True])
def test_a_branch_leaves_the_value_that_it_may_pass_on(is_taken):
    def function(x, is_taken):
        y = x @ x
        return y, lax.cond(is_taken, lambda it: it @ it, lambda it: it, y) @ x

    assert_as_jax(function, np.arange(64, dtype="f4").reshape(8, 8) % 3, np.bool_(is_taken))


@pytest.mark.parametrize("pipeline", ["native", "iree"])
def test_a_loop_runs_in_a_branch_that_is_kept_only_for_its_collectives(pipeline, monkeypatch):
    monkeypatch.setenv("IREE_COLLECTIVES_CODEGEN", pipeline)
    vector, count, flag = "tensor<4xf32>", "tensor<i64>", "tensor<i1>"
    summed = f"{region('add', 'f32')} {{replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>}} : ({vector}) -> {vector}"
    module = iree_collectives.compile(f"""func.func @main(%x: {vector}, %is_taken: {flag}) -> {vector} {{
      %zero = stablehlo.constant dense<0> : {count}
      %one = stablehlo.constant dense<1> : {count}
      %trips = stablehlo.constant dense<3> : {count}
      %unused = "stablehlo.if"(%is_taken) ({{
        %start = stablehlo.add %x, %x : {vector}
        %end:2 = stablehlo.while(%trip = %zero, %y = %start) : {count}, {vector} cond {{
          %goes_on = stablehlo.compare LT, %trip, %trips : ({count}, {count}) -> {flag}
          stablehlo.return %goes_on : {flag}
        }} do {{
          %next = stablehlo.add %trip, %one : {count}
          %square = stablehlo.multiply %y, %y : {vector}
          %sum = "stablehlo.all_reduce"(%square) {summed}
          stablehlo.return %next, %sum : {count}, {vector}
        }}
        stablehlo.return %end#1 : {vector}
      }}, {{
        stablehlo.return %x : {vector}
      }}) : ({flag}) -> {vector}
      %total = "stablehlo.all_reduce"(%x) {summed}
      return %total : {vector}
    }}""")
    x = np.arange(8, dtype="f4").reshape(2, 4)
    np.testing.assert_array_equal(module(x, np.ones(2, bool)), [x.sum(0)] * 2)
