"""The proof that a named size may be padded with zeros. docs/guides/lengths.md describes it."""

from bittrue.compiler.padding.leaks import UnprovedError
from bittrue.compiler.padding.proof import prove_padding

__all__ = ["UnprovedError", "prove_padding"]
