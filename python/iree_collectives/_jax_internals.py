"""Every private name of JAX's and jaxlib's that we use, and all that differs between their releases.

Each is looked up as this module loads, so a release that has lost one is refused at once, in one line.
"""

import functools
import inspect
import pkgutil
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import jaxlib

from ._native import Error

OLDEST, NEWEST_TESTED = "0.10.2", "0.12.2"


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]


for _package in (jax, jaxlib):
    if _release(_package.__version__) < _release(OLDEST):
        raise Error(
            f"{_package.__name__} {_package.__version__} is too old for iree-collectives; pip install 'jax>={OLDEST}'"
        )


def _need(name: str) -> Any:
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        raise Error(
            f"JAX {jax.__version__} has no {name.replace(':', '.')}, which iree-collectives needs; "
            f"upgrade iree-collectives, or pip install 'jax=={NEWEST_TESTED}'"
        ) from None


def _replacer(name: str) -> Callable[[Callable[..., Any]], None]:
    """Gives a function that puts a wrapper in the place of `module:function`. The wrapper takes the original first."""
    module, function = name.split(":")
    _need(name)
    return lambda wrapper: setattr(_need(module), function, functools.partial(wrapper, _need(name)))


# These are public, but JAX promises nothing about `jax.extend` either.
ir = _need("jax.extend.mlir.ir")
PassManager = _need("jax.extend.mlir.passmanager:PassManager")
MeshAttr = _need("jax.extend.mlir.dialects.sdy:MeshAttr")
MeshAxisAttr = _need("jax.extend.mlir.dialects.sdy:MeshAxisAttr")
AliasAttr = _need("jax.extend.mlir.dialects.stablehlo:OutputOperandAlias")
DotNumbers = _need("jax.extend.mlir.dialects.stablehlo:DotDimensionNumbers")
ScatterNumbers = _need("jax.extend.mlir.dialects.stablehlo:ScatterDimensionNumbers")
deserialize_portable_artifact = _need("jax.extend.mlir:deserialize_portable_artifact")
serialize_portable_artifact = _need("jax.extend.mlir:serialize_portable_artifact")
stablehlo_version = _need("jax.extend.mlir.dialects.stablehlo:get_current_version")
hlo_to_stablehlo = _need("jax.extend.mlir:hlo_to_stablehlo")
HLO_HOOK_STAGES = [stage.value for stage in _need("jax.extend.xla:PipelineStage")]
jaxprs_in_params = _need("jax.extend.core:jaxprs_in_params")
hide_from_locations = _need("jax.extend.source_info_util:register_exclusion")
summarize_source = _need("jax.extend.source_info_util:summarize")
start_default_backends = _need("jax.extend.backend:backends")
make_ir_context = _need("jax.interpreters.mlir:make_ir_context")
dtype_to_ir_type = _need("jax.interpreters.mlir:dtype_to_ir_type")

CompileOptions = _need("jaxlib.xla_client:CompileOptions")
DeviceAssignment = _need("jaxlib.xla_client:DeviceAssignment")
DeviceList = _need("jaxlib.xla_client:DeviceList")
HloSharding = _need("jaxlib.xla_client:HloSharding")
REPLICATED = _need("jaxlib.xla_client:OpSharding.Type.REPLICATED")
batched_device_put = _need("jaxlib.xla_client:batched_device_put")
make_cpu_client = _need("jaxlib.xla_client:make_cpu_client")
# Their public spellings start every backend.
register_hlo_hook = _need("jaxlib._xla:register_xla_transform")
clear_hlo_hook = _need("jaxlib._xla:clear_xla_transform")
registered_targets = _need("jaxlib._jax:custom_call_targets")
register_target = _need("jaxlib._jax:register_custom_call_target")
start_lapack = _need("jaxlib.cpu._lapack:initialize")
analyse_costs = _need("jaxlib._jax:hlo_module_cost_analysis")
to_xla_computation = _need("jaxlib._jax:mlir.mlir_module_to_xla_computation")
physical_aval = _need("jax._src.core:physical_aval")
compile_and_load = _need("jax._src.compiler:backend_compile_and_load")
distributed_state = _need("jax._src.distributed:global_state")

wrap_lowering = _replacer("jax._src.interpreters.mlir:lower_jaxpr_to_module")
wrap_backend_start = _replacer("jax._src.xla_bridge:_init_backend")
wrap_get_backend = _replacer("jax._src.xla_bridge:get_backend")
wrap_export = _replacer("jax._src.export._export:_export_lowered")
wrap_dlpack_export = _replacer("jaxlib._jax:buffer_to_dlpack_managed_tensor")
wrap_dlpack_import = _replacer("jaxlib._jax:dlpack_managed_tensor_to_buffer")
_wrap_compiling = _replacer("jax._src.compiler:compile_or_get_cached")

_bridge = _need("jax._src.xla_bridge")
_register_plugin = _need("jax._src.xla_bridge:register_plugin")
_register_profiler = _need("jaxlib._profiler:register_plugin_profiler")
_dlpack = _need("jax._src.dlpack")
_dlpack_platforms = _need("jax._src.dlpack:_DL_DEVICE_TO_PLATFORM")
_DeviceType = _need("jax._src.dlpack:DLDeviceType")
_Array = _need("jax._src.array:ArrayImpl")
_Lowering = _need("jax._src.interpreters.pxla:MeshComputation")
_factories = _need("jax._src.xla_bridge:_backend_factories")
_topologies = _need("jax._src.xla_bridge:_topology_factories")
_backend_lock = _need("jax._src.xla_bridge:_backend_lock")
_need("jax._src.xla_bridge:_backends")
_Client = _need("jaxlib.xla_client:Client")
_client_platform = _need("jaxlib.xla_client:Client.platform")
_is_plugin_initialized = _need("jaxlib.xla_client:pjrt_plugin_initialized")
_initialize_plugin = _need("jaxlib.xla_client:initialize_pjrt_plugin")
_make_plugin_client = _need("jaxlib.xla_client:make_c_api_client")

# What runs of XLA's CPU compiler to partition a program, and then to reach `register_hlo_hook`'s function.
PARTITIONING_PASSES = (
    "async-collective",
    "pre-spmd-partitioner",  # Only in 0.10
    "spmd-partitioner",
    "spmd-cleanup",
    "sharding-removal",
    "flatten-call-graph",
    # Later releases number this pass afresh for each compile. They reach the hook in the pipeline below.
    "apply-xla-transforms",
    "HLO passes after scheduling",
)
PARTITIONER_PASS = "spmd-partitioning"
# With one partition XLA only removes the shardings, in one of these.
SHARDING_REMOVAL_PASSES = ("sharding-remover", "shardy-xla")


def register_plugin(platform: str, api: object, client_options: Callable[[], Mapping[str, Any]]) -> None:
    def make_client() -> Any:
        if not _is_plugin_initialized(platform):
            _initialize_plugin(platform)
        # Never `jax.distributed`'s view of the processes: the job has its own.
        return _make_plugin_client(platform, client_options(), None)

    _register_plugin(platform, priority=-1, c_api=api, factory=make_client)
    _factories[platform].experimental = False
    # There is no compiling ahead for other hosts' ranks, and JAX then says so as it does for its CPU.
    _topologies.pop(platform, None)
    _register_profiler(api)


def wrap_dlpack_device(wrapper: Callable[[Any, Any], tuple[int, int]]) -> None:
    original = _Array.__dlpack_device__
    _Array.__dlpack_device__ = lambda array: wrapper(original, array)


def let_interruptions_through() -> None:
    """jaxlib makes a `JaxRuntimeError` of a wait that Ctrl-C has ended. Python raises the real exception at its next
    line of code, so this puts one where that error is made."""
    original = jax.errors.JaxRuntimeError.__init__
    jax.errors.JaxRuntimeError.__init__ = lambda *arguments: original(*arguments)


def import_host_arrays_to(platform: str) -> None:
    """For `from_dlpack`. An array of XLA's CPU, which alone names its memory by JAX's own enum, stays there."""

    class Platforms(dict[int, str]):
        def __getitem__(self, memory: int) -> str:
            is_ours = memory == _DeviceType.kDLCPU and not isinstance(memory, _DeviceType)
            return platform if is_ours else super().__getitem__(memory)

    _dlpack._DL_DEVICE_TO_PLATFORM = Platforms(_dlpack_platforms)


def take_over_early_costs(platform: str, costs: Callable[[Any], Mapping[str, float]]) -> None:
    """`costs` takes a module that has not been compiled. JAX gives no estimate for a plugin's."""
    original = _Lowering.cost_analysis
    _Lowering.cost_analysis = lambda it: (
        costs(it.stablehlo().operation) if true_platform(it.compile_args["backend"]) == platform else original(it)
    )


def true_platform(client: Any) -> str:
    """Whatever `rename_platform` has done."""
    return str(_client_platform.__get__(client))


def rename_platform(platform: str, name: str) -> None:
    """Only Python sees this. jaxlib itself must not take our buffers for those of its own CPU client."""
    _Client.platform = property(lambda client: name if (true := true_platform(client)) == platform else true)
    jax.Device.platform = property(lambda device: device.client.platform)


def started_backend(platform: str) -> Any | None:
    return _bridge._backends.get(platform)


def start_backend(platform: str) -> Any:
    """JAX starts its backends all at once, and may have done so without this one."""
    with _backend_lock:
        if platform not in _bridge._backends:
            _bridge._backends[platform] = _bridge._init_backend(platform)
        return _bridge._backends[platform]


def start_along_with(platform: str, other: str) -> None:
    """As if `other` came next in `jax_platforms`, which stays as the user set it."""

    def start_both(start: Callable[[str], Any], name: str) -> Any:
        started = start(name)
        if name == platform:
            _bridge._backends[platform] = started
            _bridge._backends[other] = _bridge._init_backend(other)
        return started

    wrap_backend_start(start_both)


def take_over_compiling(platform: str, compile: Callable[[Any, Any, Any, Any, Sequence[Any]], Any]) -> None:
    """`compile` takes the client, the module, the devices, the options and the callbacks. JAX's cache is skipped."""

    def wrapper(original: Callable[..., Any], backend: Any, *arguments: Any, **keywords: Any) -> Any:
        if true_platform(backend) != platform:
            return original(backend, *arguments, **keywords)
        # By name, since their positions differ between releases.
        given = inspect.signature(original).bind(backend, *arguments, **keywords).arguments
        names = ("computation", "executable_devices", "compile_options", "host_callbacks")
        return compile(backend, *(given[name] for name in names))

    _wrap_compiling(wrapper)


def open_jaxpr(jaxpr: Any) -> Any:
    """Only the earlier releases have a closed jaxpr round it."""
    return getattr(jaxpr, "jaxpr", jaxpr)


def files_on_stack(equation: Any) -> Iterator[str]:
    """Of the calls that made an equation, from the innermost out. They end where its function began to be traced."""
    traceback = equation.source_info.traceback
    return (code.co_filename for code in (traceback.raw_frames()[0] if traceback else ()))


def static_places(jitted: Any) -> tuple[Sequence[int], Sequence[str]]:
    """A `jax.jit`'s static positions and keywords."""
    options = getattr(jitted, "_jit_info", None)
    return ((), ()) if options is None else (options.static_argnums, options.static_argnames)


def key_implementation(dtype: Any) -> str:
    """The name that `jax.random.wrap_key_data` takes. `jax.random.key_impl` refuses an abstract key."""
    return str(dtype._impl.name)
