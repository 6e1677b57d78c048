"""Arrays of fewer than 8 bits enter and leave a module as NumPy has them, each element in a byte of its own."""

from typing import Any

from ..importer._entry import entry_of, port_types
from ..importer._jaxlib import body_of, ir


def is_sub_byte(of_type: Any) -> bool:
    element = getattr(of_type, "element_type", None)
    return isinstance(element, ir.IntegerType | ir.FloatType) and 1 < element.width < 8


def stored_type(of_type: Any) -> Any:
    return _unsigned(of_type, 8) if is_sub_byte(of_type) else of_type


def to_stored(value: Any) -> Any:
    if not is_sub_byte(value.type):
        return value
    bits = _unary("bitcast_convert", value, _unsigned(value.type, value.type.element_type.width))
    return _unary("convert", bits, stored_type(value.type))


def from_stored(value: Any, of_type: Any) -> Any:
    if not is_sub_byte(of_type):
        return value
    return _unary("bitcast_convert", _unary("convert", value, _unsigned(of_type, of_type.element_type.width)), of_type)


def store_ports(module: Any) -> None:
    """Changes `main` to take and give the bytes."""
    (arguments, results), entry = port_types(module), entry_of(module)
    if not any(map(is_sub_byte, arguments + results)):
        return
    body = body_of(entry)
    with ir.InsertionPoint.at_block_begin(body), entry.location:
        for argument, of_type in zip(body.arguments, arguments, strict=True):
            uses = [(use.owner, use.operand_number) for use in argument.uses]
            argument.set_type(stored_type(of_type))
            narrow = from_stored(argument, of_type)
            for user, position in uses:
                user.operands[position] = narrow
    end = body.operations[len(body.operations) - 1]
    with ir.InsertionPoint(end), entry.location:
        for position, result in enumerate(list(end.operands)):
            end.operands[position] = to_stored(result)
    signature = ir.FunctionType.get(list(map(stored_type, arguments)), list(map(stored_type, results)))
    entry.attributes["function_type"] = ir.TypeAttr.get(signature)


def _unsigned(of_type: Any, bits: int) -> Any:
    return ir.RankedTensorType.get(of_type.shape, ir.IntegerType.get_unsigned(bits))


def _unary(name: str, operand: Any, of_type: Any) -> Any:
    return operand if operand.type == of_type else ir.Operation.create(f"stablehlo.{name}", [of_type], [operand]).result
