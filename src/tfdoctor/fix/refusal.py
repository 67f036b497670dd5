"""How a rewrite declines."""

from collections.abc import Collection


class Refusal(Exception):
    """No safe patch can be made. The message completes "no patch, because ..."."""

    def __init__(self, reason: str, culprits: Collection[str] = ()) -> None:
        """`culprits` name the compiled functions that are to blame, where a patch has several."""
        super().__init__(reason)
        self.culprits = culprits
