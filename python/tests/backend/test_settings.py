"""JAX's and XLA's own settings do on the backend what they do on JAX's CPU."""

import pytest
from conftest import on_ranks

START = """
import jax, jax.numpy as jnp, numpy as np
rows = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "x"), jax.P("x"))
x = jax.device_put(np.arange(8, dtype="f4"), rows)
"""


@pytest.fixture
def printed(run):
    def printed(text, start=START, ranks=2, **variables):
        ours = on_ranks(ranks or "", cache="off")
        return run("python", "-c", start + text, variables=ours | variables).stdout.splitlines()

    return printed


@pytest.mark.parametrize(
    "flags",
    [
        "--xla_dump_hlo_module_re=other --xla_dump_hlo_pipeline_re=other --xla_dump_max_hlo_modules=0",
        "--xla_dump_to=dumps --xla_dump_hlo_as_text --xla_dump_compress_protos --xla_dump_hlo_pass_re=fusion",
        "--xla_disable_hlo_passes=algsimp",
    ],
)
def test_xlas_flags_do_not_break_partitioning(printed, flags):
    assert printed("print(jax.jit(lambda x: x.at[3].add(2).sum())(x), x.max())", XLA_FLAGS=flags) == ["30.0 7.0"]


def test_the_transfer_guard_sees_only_the_users_transfers(printed):
    text = """
jax.config.update("jax_transfer_guard", "disallow_explicit")
results = jnp.abs(x), x.astype(jnp.bfloat16).sum(), jax.jit(lambda x: x.max())(x)
jax.block_until_ready(results)
try:
    jnp.abs(np.ones(2))
except jax.errors.JaxRuntimeError as error:
    print("Disallowed host-to-device transfer" in str(error))
with jax.transfer_guard("allow"):
    print(*results)
"""
    assert printed(text) == ["True", "[0. 1. 2. 3. 4. 5. 6. 7.] 28 7.0"]


def test_eager_ops_run_under_a_global_mesh(printed):
    text = """
for kind in jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit:
    with jax.set_mesh(jax.make_mesh((2,), ("x",), (kind,))):
        y = jax.device_put(np.arange(4.0), jax.P("x"))
        print(jnp.array([0, 1], "f8"), jnp.zeros(2, "i1") + 1, (y * 2).sum(), jax.random.bits(jax.random.key(0), (2,)))
"""
    assert printed(text, JAX_ENABLE_X64="1") == printed(
        text, JAX_ENABLE_X64="1", JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="2"
    )


def test_compiler_options_are_taken_or_refused(printed):
    text = """
for options in {"xla_cpu_enable_fast_math": True}, {"nobody_has_this": 1}, {"xla_dump_to": "dumps"}:
    try:
        print(jax.jit(lambda x: x.sum(), compiler_options=options)(x))
    except jax.errors.JaxRuntimeError as error:
        print(str(error).split("'")[:2])
"""
    refusals = [str(["INVALID_ARGUMENT: No such compile option: ", it]) for it in ("nobody_has_this", "xla_dump_to")]
    assert printed(text) == ["28.0", *refusals]


def test_an_export_for_the_default_backend_can_be_called(printed):
    text = """
for platforms in None, [jax.default_backend()], [jax.export.default_export_platform()]:
    exported = jax.export.export(jax.jit(lambda x: x.sum()), platforms=platforms)(x)
    print(jax.export.deserialize(exported.serialize()).call(x))
"""
    assert printed(text) == ["28.0"] * 3


@pytest.mark.parametrize(
    ("ranks", "variables", "expected"),
    [
        (None, {"JAX_NUM_CPU_DEVICES": "3"}, 3),
        (None, {"XLA_FLAGS": "--xla_force_host_platform_device_count=4"}, 4),
        (2, {"JAX_NUM_CPU_DEVICES": "3"}, 2),
    ],
)
def test_jaxs_count_of_cpu_devices_gives_the_ranks_unless_we_are_told(printed, ranks, variables, expected):
    assert printed("print(jax.device_count())", start="import jax;", ranks=ranks, **variables) == [str(expected)]


def test_libraries_see_a_cpu_unless_xlas_is_asked_for_too(printed):
    text = """
def on_host(x):
    print(x.device in jax.devices(), jnp.ones(1).device in jax.devices())
    return x + 1
ours = jax.devices()
print(jax.default_backend(), ours[0].platform, jax.devices("cpu") == ours == jax.devices("iree_collectives"))
print(jax.jit(lambda x: jax.pure_callback(on_host, x, x))(jax.device_put(1.0, ours[0])))
moved = jax.device_put(x, jax.devices("cpu")[0])
print(moved.sum(), jax.device_put(moved, rows).sum())
"""
    assert printed("print(jax.devices('cpu') == jax.devices())", start="import jax;") == ["True"]
    rest = ["False False", "2.0", "28.0 28.0"]
    assert printed(text) == ["cpu cpu True", *rest]
    assert printed(text, JAX_PLATFORMS="iree_collectives,cpu") == ["iree_collectives iree_collectives False", *rest]
