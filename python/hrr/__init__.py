"""Record a GPU program once, replay it anywhere.

`hrr.open` opens a trace that `hrr capture` wrote, and `hrr.window` marks the part of a script that
`hrr capture` is to keep. Only the names in `__all__` are public.
"""

from ._launch import Launch, LaunchResult
from ._native import VERSION, Error
from ._ranges import window
from ._results import Fields, Result
from ._trace import Trace, open

__version__ = VERSION
__all__ = [
    "Error",
    "Fields",
    "Launch",
    "LaunchResult",
    "Result",
    "Trace",
    "open",
    "window",
]
