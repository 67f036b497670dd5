"""What the launcher of a trial and the Python processes within it tell each other.

The bootstrap loads this before the program starts, so it imports nothing that Python has not.
"""

from __future__ import annotations

import os

# The path of a socket. A process sends a kind of write, a zero byte and a path. The answer is one byte: an errno, or 0.
SOCKET_VARIABLE = "TFDOCTOR_TRIAL"
# Set if the trial runs in a mirror: the folder that stands for `/`.
ROOT_VARIABLE = "TFDOCTOR_TRIAL_ROOT"
# Set if the kernel does not tell the launcher of writes, so that each process must.
ASKING_VARIABLE = "TFDOCTOR_TRIAL_ASKS"
# The target of a link that the mirror has in place of a real entry starts so. The kernel ignores it.
BORROWED = "/."

# | Kind      | The program is about to                                                       |
# | --------- | ----------------------------------------------------------------------------- |
# | make      | add a name that must be new: a folder, a link, or a file opened with "x"      |
# | overwrite | open a file, empty or new                                                     |
# | append    | open a file for writing with its contents, or a new one                       |
# | change    | change a file or folder that must exist: its contents, mode or times          |
# | remove    | delete a name, or change a link itself                                        |
# | move      | give something another name                                                   |
# | replace   | move something to this name                                                   |
# | enter     | work within a folder, which must therefore be a real one                      |
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Literal

    WriteKind = Literal["make", "overwrite", "append", "change", "remove", "move", "replace", "enter"]
else:
    WriteKind = str


def kind_of_opening(flags: int) -> WriteKind | None:
    """For the flags of `open`. None if it only reads, or makes a file without a name."""
    if flags & os.O_DIRECTORY or not flags & (os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC):
        return None
    if not flags & os.O_CREAT:
        return "change"
    if flags & os.O_EXCL:
        return "make"
    return "overwrite" if flags & os.O_TRUNC else "append"
