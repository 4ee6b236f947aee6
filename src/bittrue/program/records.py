"""The records of a .btm file, which docs/spec/format.md describes."""

import struct
from enum import IntEnum

MAGIC = b"\x89BTM\r\n\x1a\n"
FORMAT_VERSION = 4  # the newest that can be read
ALIGNMENT = 64
NONE = 0xFFFFFFFF
PARAMETER_BYTES = 48
CHECKED_FROM = 16  # the checksum covers every byte after its own

HEADER = struct.Struct("<8s5I")  # magic, version, checksum, file size, models (where, count)
# name, version, recipe, id, arena bytes, and (where, count) of tensors, views, ops, inputs, outputs
MODEL = struct.Struct("<15I")
TENSOR = struct.Struct("<4IfiI8I8I")  # name, dtype, space, where, scale, zero point, rank, shape, perm
VIEW = struct.Struct("<2IfiI8I8i")  # tensor, offset, scale, zero point, rank, shape, strides
OP = struct.Struct(f"<4I{PARAMETER_BYTES}s")  # kind, name, first view, view count, parameters
PORT = struct.Struct("<2I")  # tensor, conversion
AXES = struct.Struct("<8I")  # for each axis of a port: where its named size is, or 0
DIM = struct.Struct("<2I")  # name, padded


class Space(IntEnum):
    ARENA = 0
    CONSTANT = 1
    PORT = 2
