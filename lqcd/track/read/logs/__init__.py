"""Reading the solves out of a program's log, in one pass and in bounded memory.

Each program's lines are a `Dialect`, in a module of its own. All of them see every log, since one program
often calls another, and all write into one `LogState`.
"""

from lqcd.track.read.logs.reader import Reading, read_log

__all__ = ["Reading", "read_log"]
