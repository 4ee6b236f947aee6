"""Reading a FlatBuffer that may be damaged. Generated readers check no bounds, and follow any offset."""

import struct
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray


class _Source:
    def __init__(self, content: bytes) -> None:
        self.content = content
        # Many offsets can point at one large vector, so a small file can stand for a huge model.
        self.allowance = 4 * len(content) + (1 << 16)

    def number(self, kind: str, at: int) -> Any:
        if not 0 <= at <= len(self.content) - struct.calcsize(kind):
            raise ValueError("an offset points outside the file")
        return struct.unpack_from(f"<{kind}", self.content, at)[0]

    def follow(self, at: int) -> int:
        return at + int(self.number("I", at))

    def spend(self, size: int) -> None:
        self.allowance -= size
        if self.allowance < 0:
            raise ValueError("its tables overlap")


class Table:
    """Fields go by their place in the schema, where a union takes two. Damage is a ValueError."""

    def __init__(self, source: _Source, at: int | None) -> None:
        """Without `at`, a table that is absent: it is false, and each of its fields has its default."""
        self._source, self._at = source, at

    @classmethod
    def root(cls, content: bytes, identifier: bytes) -> "Table":
        if content[4:8] != identifier:
            raise ValueError(f"it lacks the mark {identifier.decode()}")
        return cls(source := _Source(content), source.follow(0))

    def __bool__(self) -> bool:
        return self._at is not None

    def scalar(self, field: int, kind: str, default: int = 0) -> Any:
        at = self._place(field)
        return default if at is None else self._source.number(kind, at)

    def table(self, field: int) -> "Table":
        at = self._place(field)
        return Table(self._source, None if at is None else self._source.follow(at))

    def variant(self, field: int, number: int) -> "Table":
        """The union at `field`, if it holds its table of this `number`."""
        return self.table(field + 1) if self.scalar(field, "B") == number else Table(self._source, None)

    def tables(self, field: int) -> list["Table"]:
        start, count = self._vector(field, 4)
        self._source.spend(8 * count)
        return [Table(self._source, self._source.follow(start + 4 * index)) for index in range(count)]

    def view(self, field: int, dtype: DTypeLike = np.uint8) -> NDArray[Any]:
        """A vector, where it lies in the file."""
        start, count = self._vector(field, np.dtype(dtype).itemsize)
        return np.frombuffer(self._source.content, dtype, count, start)

    def array(self, field: int, dtype: DTypeLike = np.int32) -> NDArray[Any]:
        self._source.spend((values := self.view(field, dtype)).nbytes)
        return values.copy()

    def ints(self, field: int) -> tuple[int, ...]:
        return tuple(self.array(field).tolist())

    def text(self, field: int) -> str:
        return self.array(field, np.uint8).tobytes().decode(errors="replace")

    def _place(self, field: int) -> int | None:
        if self._at is None:
            return None
        read, entry = self._source.number, 4 + 2 * field
        layout = self._at - read("i", self._at)
        offset = read("H", layout + entry) if entry < read("H", layout) else 0
        return self._at + offset if offset else None

    def _vector(self, field: int, width: int) -> tuple[int, int]:
        if (at := self._place(field)) is None:
            return 0, 0
        start = self._source.follow(at) + 4
        count = self._source.number("I", start - 4)
        if start + count * width > len(self._source.content):
            raise ValueError("a vector runs past the end of the file")
        return start, count
