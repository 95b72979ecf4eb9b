"""Whether worker processes can start. Unless forked, they import the main script and unpickle their work."""

import ast
import multiprocessing
import pickle
import sys
import traceback
from pathlib import Path


def why_no_processes(*work: object) -> str | None:
    """The reason why a worker process would fail on this `work`, as under spawn or forkserver. None if it would not."""
    method = multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]
    if method == "fork":
        return None
    try:
        pickled = pickle.dumps(work)
    except Exception:  # any object's __reduce__ may raise anything
        return f"{method} cannot send a lambda or a local function to a worker. Define it at the top of a file"
    script = getattr(sys.modules["__main__"], "__file__", None)
    if script is None:
        return "a worker cannot import what a notebook defines. Move it to a file" if b"__main__" in pickled else None
    return None if _is_guarded(script) else f'{method} runs {script} again. Put it under if __name__ == "__main__"'


def _is_guarded(script: str) -> bool:
    """Whether the line of the main script that is now running lies under a test of `__name__`."""
    frames = (line for frame, line in traceback.walk_stack(None) if frame.f_globals.get("__name__") == "__main__")
    lines = list(frames)
    if not lines or not script.endswith(".py") or script.endswith("__main__.py"):
        return True  # another thread, or a program's own launcher
    statements = ast.parse(Path(script).read_bytes()).body
    guards = [one for one in statements if isinstance(one, ast.If) and "__name__" in ast.unparse(one.test)]
    return any(guard.lineno <= lines[-1] <= (guard.end_lineno or 0) for guard in guards)
