"""Makes a program's callbacks into transfers on host streams, which work anywhere in a program."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from ..importer._jaxlib import Ops, call_target, ir
from ._cpu_alias import in_callback
from ._ports import HostFunction, Port, on_bytes, port_of

_TARGET = re.compile("xla_ffi(_partitioned)?_python_cpu_callback")
# StableHLO's kinds of channel.
_TO_HOST, _FROM_HOST = 2, 3

# Which of the program's callbacks it is, its operands, its trigger stream, and its results' streams.
Site = tuple[int, list[Port], str, list[str]]


def lower_to_streams(ops: Ops) -> list[Site]:
    calls = [op for op in ops.named("stablehlo.custom_call") if _TARGET.fullmatch(call_target(op))]
    return [_lower(op, first_handle=3 * number + 1) for number, op in enumerate(calls)]


def bind(site: Site, callbacks: Sequence[Callable[..., Any]]) -> tuple[HostFunction, str, list[str]]:
    index, operands, trigger, results = site
    # An ordered callback takes a token first, and gives it back.
    callback, tokens = in_callback()(callbacks[index]), [None] * operands.count(None)
    return on_bytes(lambda arrays: callback(*tokens, *arrays)[len(tokens) :], operands), trigger, results


def _lower(call: Any, first_handle: int) -> Site:
    settings = call.attributes["mhlo.backend_config" if "mhlo.backend_config" in call.attributes else "backend_config"]
    operands, results = list(call.operands), _unpacked_results(call)
    sent, received = ([value for value in values if port_of(value.type)] for values in (operands, results))
    with ir.InsertionPoint(call), call.location:
        token = ir.Operation.create("stablehlo.after_all", [ir.Type.parse("!stablehlo.token")]).result

        def transfer(name: str, handle: int, inputs: list[Any], outputs: list[Any]) -> list[Any]:
            kind = _TO_HOST if name == "send" else _FROM_HOST
            channel = ir.Attribute.parse(f"#stablehlo.channel_handle<handle = {handle}, type = {kind}>")
            attributes = {"channel_handle": channel, "is_host_transfer": ir.BoolAttr.get(True)}
            types = [*(value.type for value in outputs), token.type]
            return list(ir.Operation.create(f"stablehlo.{name}", types, [*inputs, token], attributes).results)

        # The plugin keeps transfers in program order, so these need no chain of tokens.
        if sent:
            transfer("send", first_handle, sent, [])
        go = ir.DenseElementsAttr(ir.Attribute.parse("dense<0> : tensor<i8>"))
        go_ahead = ir.Operation.create("stablehlo.constant", [go.type], [], {"value": go}).result
        transfer("send", first_handle + 1, [go_ahead], [])
        answers = iter(transfer("recv", first_handle + 2, [], received) if received else [])
    ports = [port_of(value.type) for value in operands]
    streams = [f"{first_handle + 2}.{position}".removesuffix(".0") for position in range(len(received))]
    site = (int(settings["index"].value), ports, str(first_handle + 1), streams)
    for result in results:
        result.replace_all_uses_with(next(answers) if port_of(result.type) else token)
    for user in [use.owner for result in call.results for use in result.uses]:
        user.operation.erase()
    call.erase()
    return site


def _unpacked_results(call: Any) -> list[Any]:
    """XLA gives several results, or none, as one tuple."""
    if len(call.results) != 1 or not isinstance(call.result.type, ir.TupleType):
        return list(call.results)
    whole = call.result
    users = [use.owner.operation for use in whole.uses]
    parts = []
    with ir.InsertionPoint.after(call), call.location:
        for index in range(whole.type.num_types):
            position: dict[str, Any] = {"index": ir.IntegerAttr.get(ir.IntegerType.get_signless(32), index)}
            part = ir.Operation.create("stablehlo.get_tuple_element", [whole.type.get_type(index)], [whole], position)
            parts.append(part.result)
        packed = ir.Operation.create("stablehlo.tuple", [whole.type], parts).result
    for user in users:
        for index, operand in enumerate(user.operands):
            if operand == whole:
                user.operands[index] = packed
    return parts
