"""Makes a program's calls of the host into transfers on host streams, which work anywhere in a program."""

from collections.abc import Callable, Sequence
from typing import Any

from ..importer._jaxlib import Ops, call_target, ir
from . import _buffer_callbacks, _custom_calls, _sub_byte, _xla_runtime
from ._cpu_alias import in_callback
from ._ports import HostFunction, Port, array_types, on_bytes, port_of

_WITH_BUFFERS = "xla_buffer_python_cpu_callback"
# jaxlib registers these, but they need data that only its own backends get.
TARGETS = {"xla_ffi_python_cpu_callback", "xla_ffi_partitioned_python_cpu_callback", _WITH_BUFFERS}
# StableHLO's kinds of channel.
_TO_HOST, _FROM_HOST = 2, 3

# Which of the program's callbacks it is; that with its results and aliases, if it takes buffers; or XLA's executable.
Callee = int | tuple[int, list[Port], list[tuple[int, int]]] | bytes
# What is called, its operands, its trigger stream, and its results' streams.
Site = tuple[Callee, list[Port], str, list[str]]


def find(ops: Ops) -> list[tuple[Any, Callee]]:
    return [(op, _callee_of(op)) for op in ops.named("stablehlo.custom_call") if call_target(op) in TARGETS]


def _callee_of(call: Any) -> Callee:
    index = int(_custom_calls.settings_of(call)["index"].value)
    if call_target(call) != _WITH_BUFFERS:
        return index
    return index, list(map(port_of, _custom_calls.result_types(call))), _custom_calls.aliases_of(call)


def lower_to_streams(calls: Sequence[tuple[Any, Callee]]) -> list[Site]:
    return [_lower(call, callee, first_handle=3 * number + 1) for number, (call, callee) in enumerate(calls)]


def bind(site: Site, callbacks: Sequence[Callable[..., Any]]) -> tuple[HostFunction, str, list[str]]:
    callee, operands, trigger, results = site
    if isinstance(callee, bytes):
        return on_bytes(_xla_runtime.load(callee, array_types(operands)), operands), trigger, results
    if isinstance(callee, int):
        function = callbacks[callee]
    else:
        function = _buffer_callbacks.returning_results(callbacks[callee[0]], *callee[1:])
    # An ordered callback takes a token first, and gives it back.
    callback, tokens = in_callback()(function), [None] * operands.count(None)
    return on_bytes(lambda arrays: callback(*tokens, *arrays)[len(tokens) :], operands), trigger, results


def _lower(call: Any, callee: Callee, first_handle: int) -> Site:
    ports, received = (
        [port_of(it.type) for it in call.operands],
        list(filter(port_of, _custom_calls.result_types(call))),
    )
    with ir.InsertionPoint(call), call.location:
        token = _custom_calls.new_token()

        def transfer(name: str, handle: int, inputs: list[Any], outputs: list[Any]) -> list[Any]:
            kind = _TO_HOST if name == "send" else _FROM_HOST
            channel = ir.Attribute.parse(f"#stablehlo.channel_handle<handle = {handle}, type = {kind}>")
            attributes = {"channel_handle": channel, "is_host_transfer": ir.BoolAttr.get(True)}
            types = [*map(_sub_byte.stored_type, outputs), token.type]
            return list(ir.Operation.create(f"stablehlo.{name}", types, [*inputs, token], attributes).results)

        if sent := [_sub_byte.to_stored(it) for it in call.operands if port_of(it.type)]:
            transfer("send", first_handle, sent, [])
        go = ir.DenseElementsAttr(ir.Attribute.parse("dense<0> : tensor<i8>"))
        go_ahead = ir.Operation.create("stablehlo.constant", [go.type], [], {"value": go}).result
        transfer("send", first_handle + 1, [go_ahead], [])
        stored = transfer("recv", first_handle + 2, [], received) if received else []
        answers = list(map(_sub_byte.from_stored, stored, received))
    _custom_calls.replace(call, answers)
    streams = [f"{first_handle + 2}.{position}".removesuffix(".0") for position in range(len(received))]
    return callee, ports, str(first_handle + 1), streams
