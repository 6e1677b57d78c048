"""The few fields that we read of XLA's protobuf messages, for which jaxlib has no classes."""

from typing import Any

from google.protobuf import descriptor_pb2, message_factory, text_format

_DEFINITIONS = """
name: "iree_collectives.proto"
message_type {
  name: "HloProto"
  field { name: "hlo_module" number: 1 type: TYPE_BYTES }
}
message_type {
  name: "DeviceAssignmentProto"
  field { name: "computation_devices" number: 3 label: LABEL_REPEATED type_name: "ComputationDevice" }
}
message_type {
  name: "ComputationDevice"
  field { name: "replica_device_ids" number: 1 label: LABEL_REPEATED type: TYPE_INT64 }
}
"""
_MESSAGES: Any = message_factory.GetMessages([text_format.Parse(_DEFINITIONS, descriptor_pb2.FileDescriptorProto())])


def module_of_dump(dump: bytes) -> bytes:
    return bytes(_MESSAGES["HloProto"].FromString(dump).hlo_module)


def assigned_devices(assignment: bytes) -> list[int]:
    """The device of each rank: by replica, and then by partition."""
    partitions = _MESSAGES["DeviceAssignmentProto"].FromString(assignment).computation_devices
    return [device for replica in zip(*(it.replica_device_ids for it in partitions), strict=True) for device in replica]
