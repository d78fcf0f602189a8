"""The actor that holds what the ranks tell each other while they connect."""

import asyncio
from collections.abc import Sequence


class KeyValueActor:
    def __init__(self) -> None:
        self._values: dict[str, bytes] = {}
        self._changed = asyncio.Condition()

    async def set(self, key: str, value: bytes) -> None:
        async with self._changed:
            self._values[key] = value
            self._changed.notify_all()

    async def get(self, key: str) -> bytes:
        async with self._changed:
            await self._changed.wait_for(lambda: key in self._values)
            return self._values[key]

    async def add(self, key: str, amount: int) -> int:
        async with self._changed:
            total = int(self._values.get(key, b"0")) + amount
            self._values[key] = str(total).encode()
            self._changed.notify_all()
            return total

    async def has(self, keys: Sequence[str]) -> bool:
        return all(key in self._values for key in keys)
