"""The sizes that are timed."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Case:
    batch: int
    tokens: int
    length: int

    @property
    def is_prefill(self) -> bool:
        return self.tokens == self.length

    @property
    def title(self) -> str:
        if self.is_prefill:
            return f"Prefill, {self.length:,} tokens"
        return f"Decode at {self.length:,}, batch {self.batch}"


CASES = {
    "prefill_4096": Case(1, 4096, 4096),
    "prefill_16384": Case(1, 16384, 16384),
    "decode_b1": Case(1, 1, 8192),
    "decode_b16": Case(16, 1, 8192),
}
