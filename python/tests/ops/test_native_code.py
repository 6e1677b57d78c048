"""What the code generator decides for itself: tiles, buffers, and the parts of a long function."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from checks import assert_as_jax, assert_close, assert_stablehlo, normal, ours
from conftest import COMMON_CPU
from jax import lax
from jax.experimental.ode import odeint

import iree_collectives


def integers(*shape, seed=0):
    """Their sums are exact in any order."""
    return np.random.default_rng(seed).integers(-9, 9, shape).astype("f4")


@pytest.mark.parametrize("shape", [(1, 1), (3, 5), (17, 3), (2, 131), (67, 33), (1031, 2), (130, 257)])
def test_tiles_cover_any_shape(shape):
    def everything(x, row):
        rolled = jnp.roll(x, 1, 0) + jnp.roll(x, -2, 1) + jnp.pad(x, 1)[2:, :-2]
        folds = x.sum(), x.sum(0), x.max(1), x.argmin(0), x.argmax(1), (x > 0).all(1), (x * x[:, ::-1]).sum(1)
        return x.T * 2, x * row, rolled, jnp.stack([x, x + 1, -x], -1), x.T @ x, x @ row, jnp.repeat(x, 2, 1), *folds

    assert_as_jax(everything, integers(*shape), integers(shape[1], seed=1))


@pytest.mark.parametrize("trips", [0, 1, 2, 3, 4])
@pytest.mark.parametrize("length", [5, 40, 3001])
def test_a_loop_passes_its_buffers_round(trips, length):
    def step(_, state):
        old, now, left, right, twice, again = state
        fresh = jnp.roll(now, 1) - old
        inner = lax.fori_loop(0, trips, lambda _, it: (it[1], jnp.roll(it[0], 3)), (twice, fresh))
        return now, fresh, right, left, inner[0], inner[0] + again[::-1]

    state = tuple(integers(length, seed=seed) for seed in range(6))
    assert_as_jax(lambda count, state: (lax.fori_loop(0, count, step, state), state[0]), np.int32(trips), state)


def test_an_array_is_read_before_it_is_updated_in_a_loop_or_a_branch():
    def step(state, at):
        table, total = state
        before = lax.dynamic_slice_in_dim(table, at, 40)
        table = lax.cond(at % 3 == 0, lambda it: it.at[at + 1].add(1), lambda it: it, table)
        table = lax.dynamic_update_slice_in_dim(table, table[:40] + 1, at, 0)
        return (table, total + before + table[:40]), before[0]

    assert_as_jax(lambda table: lax.scan(step, (table, table[:40]), jnp.arange(50) * 7 % 61), integers(100))


def test_a_row_is_taken_of_what_is_computed_from_an_array_after_that_is_updated():
    def work(x, y, at):
        old, other = jnp.stack([x, y]), jnp.stack([y, y])
        new = lax.dynamic_update_slice(old, lax.dynamic_slice(other, (at, at, at), (2, 1, 9)), (at, at + 1, at))
        return (old - other)[0], new[1]

    assert_as_jax(work, integers(30, 30), integers(30, 30, seed=1), np.int32(3))


def test_a_long_loop_body_is_cut_into_functions():
    def step(state, x):
        scalars, array = state
        for _ in range(4):
            scalars = [jnp.tanh(it + scalars[at - 1] * x + array[at]) for at, it in enumerate(scalars)]
            array = array * 0.5 + scalars[3]
        return (scalars, array), scalars[0]

    state = list(normal(30)), normal(64, seed=1)
    assert_as_jax(lambda state, xs: lax.scan(step, state, xs), state, normal(5, seed=2) / 30, tolerance=1e-4)


@pytest.mark.parametrize("shape", [(2, 3, 4, 5), (3, 17, 9, 33)])
@pytest.mark.parametrize(
    ("view", "undo"),
    [
        (lambda x: x.transpose(0, 2, 3, 1), lambda x: x.transpose(0, 3, 1, 2)),
        (lambda x: x[:, ::-1], lambda x: x[:, ::-1]),
    ],
)
def test_a_stored_value_is_flattened_after_its_view_is_undone(view, undo, shape):
    def work(x):
        hidden = view(x) % 7
        return hidden, undo(hidden).reshape(len(x), -1) + 1, undo(hidden).ravel() * 2

    x = np.arange(np.prod(shape), dtype="i4").reshape(shape)
    assert_close(ours(work, x), work(x))


def test_each_function_of_a_module_has_its_own_constants():
    tensor, constants = "tensor<1000xf32>", {name: integers(1000, seed=len(name)) for name in ("main", "other", "f")}
    module = iree_collectives.compile(
        "".join(
            f"""func.func @{name}(%x: {tensor}) -> {tensor} {{
              %c = stablehlo.constant dense<"0x{constant.tobytes().hex()}"> : {tensor}
              %y = stablehlo.add %x, %c : {tensor}
              return %y : {tensor}
            }}"""
            for name, constant in constants.items()
        )
    )
    for name, constant in constants.items():
        with module.session(name, ranks=1) as session:
            assert_close(session(np.ones((1, 1000), "f4"))[0], constant + 1)


@pytest.mark.parametrize("skipped", [1, 2, 3])
def test_kernels_loops_and_results_take_a_view_of_bytes_at_any_offset(skipped):
    def work(record):
        words = record[skipped:].view("i4")
        return (
            words,
            words.cumsum(dtype="i4"),
            jnp.sort(words),
            lax.fori_loop(0, 20, lambda at, it: it.at[at].add(1), words),
        )

    words = np.arange(100, 0, -1, dtype="i4")
    found = ours(work, np.frombuffer(bytes(skipped) + words.tobytes(), "u1"))
    assert_close(found, (words, words.cumsum(dtype="i4"), words[::-1], words + (np.arange(100) < 20)))


@pytest.mark.parametrize("length", [1, 50])
def test_forty_nested_branches_and_loops_compile(length):
    """With three results, any work that is repeated for each at every level would never end."""

    def piecewise(x, step=0):
        if step == 40:
            return x, x + 1, x + 2

        def deeper():
            if step % 4:
                return piecewise(x, step + 1)
            return lax.while_loop(lambda it: it[0][0] == -1, lambda _: piecewise(x, step + 1), (x * 0 - 1, x, x))

        return lax.cond(x[0] < step, lambda: (x * step, x - step, x + step), deeper)

    x = np.full(length, 30.5, "f4")
    assert_close(ours(piecewise, x), (x * 31, x - 31, x + 31))


@pytest.mark.parametrize("cpu", sorted({"generic", COMMON_CPU}))
def test_code_for_an_older_cpu_needs_no_library(cpu):
    def work(x):
        rounded = jnp.floor(x), jnp.ceil(x), jnp.round(x), x.astype("f2").astype("f4"), x.astype("i4") % 3
        return rounded, jnp.sin(x * 1e6), jnp.abs(x) ** x, x[jnp.argsort(x[:, 0])].T.sum(1), jnp.maximum(x, 0)

    x = normal(37, 19) * 3
    found = iree_collectives.compile(work, x, flags=[f"--iree-llvmcpu-target-cpu={cpu}"])(x)
    assert_close(found, jax.jit(work)(x), 1e-5)


def test_the_gradient_of_an_ode_with_a_closure_under_vmap():
    def solve(rate):
        return odeint(lambda y, _: -rate * y, 1.0, jnp.array([0.0, 1.0]))[-1]

    assert_as_jax(jax.vmap(jax.grad(solve)), np.float32([0.5, 1.0, 2.0]), tolerance=1e-4)


def test_gamma_variates_come_from_loops_within_loops():
    assert_as_jax(
        lambda seed, a: jax.random.gamma(jax.random.key(seed), a), np.int32(3), abs(normal(4, 5)) + 0.1, tolerance=1e-4
    )


@pytest.mark.parametrize("dtype", ["i4", "u1"])
def test_integers_of_a_dynamic_shape_are_left_to_iree(dtype):
    x = np.arange(12, dtype=dtype).reshape(3, 4)
    assert_stablehlo("%y = stablehlo.add %a, %a : $a", [x], 2 * x, is_dynamic=True)


@pytest.mark.parametrize("state", [[7, 9], [2**63, 2**64 - 2]])
def test_the_bits_of_rbg_keys_are_xlas(state, x64, monkeypatch):
    def draw(state):
        kinds = [((3, 5), "u4"), ((7,), "u8"), ((), "u2"), ((9,), "u1")]
        return [lax.rng_bit_generator(state, shape, dtype) for shape, dtype in kinds]

    monkeypatch.setenv("IREE_COLLECTIVES_CODEGEN", "native")
    assert_as_jax(draw, np.array(state, "u8"))


def test_sines_of_f32_are_rounded_from_f64():
    x = normal(1000) * 10
    found = ours(lambda x: (jnp.sin(x), jnp.cos(x), jnp.tan(x)), x)
    assert np.mean(np.float32([it(x.astype("f8")) for it in (np.sin, np.cos, np.tan)]) != found) < 0.01
