"""Runs a recipe's preparation as Python starts, waits for a call, and then lets Python make that call.

Whenever the call might not go as it would in a new interpreter, this exits, and the guest starts one.
"""

from __future__ import annotations

import _thread
import gc
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn

_CALL, _REPLY = 100, 101
# The module that Python is started on when the call is to say what it runs.
_PLACEHOLDER = ["-m", "ampoule-call"]

_PROGRAM = os.environ.pop("AMPOULE_PROGRAM")
_PREPARATION = os.environ.pop("AMPOULE_PREPARE")
_RESEED = os.environ.pop("AMPOULE_RESEED", "")
_IS_SHARED = os.environ.pop("AMPOULE_SHARED", None) is not None
_namespace: dict[str, Any] = {"__name__": "__prepare__"}


def _step_aside() -> None:
    """Takes this file off the path, and loads the `sitecustomize` that it hid."""
    own, separator, rest = os.environ.pop("PYTHONPATH").partition(":")
    if separator:
        os.environ["PYTHONPATH"] = rest
    sys.path.remove(own)
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ModuleNotFoundError:
        sys.modules[__name__] = this


def _decline() -> NoReturn:
    os._exit(0)


def _await_call() -> tuple[bool, list[str]]:
    """Takes on the call's variables, and returns whether it has stdin, and its arguments."""
    with open(_CALL, "rb") as call:
        stdin, *fields = map(os.fsdecode, call.read().split(b"\0")[:-1])
    end = fields.index("")
    for variable in fields[:end]:
        name, _, value = variable.partition("=")
        os.environ[name] = value
    time.tzset()
    if _IS_SHARED:
        _reseed()
    return stdin == "pipe", fields[end + 1 :]


def _reseed() -> None:
    """Gives this copy of the process its own randomness. OpenSSL reseeds itself, since the clock has jumped."""
    for name in ("random", "numpy.random"):
        if name in sys.modules:
            sys.modules[name].seed()
    if "tempfile" in sys.modules:
        vars(sys.modules["tempfile"])["_name_sequence"] = None
    exec(_RESEED, _namespace)  # noqa: S102


def _take_call() -> None:
    os.write(_REPLY, b"y")
    os.close(_REPLY)


def _close_stdin() -> None:
    with open(os.devnull, "rb") as null:
        os.dup2(null.fileno(), 0)
    stdin: Any = open(0, encoding=sys.stdin.encoding, errors=sys.stdin.errors, newline="\n", closefd=False)  # noqa: SIM115
    stdin.buffer.raw.name = "<stdin>"
    vars(sys).update(stdin=stdin, __stdin__=stdin)


def _decline_if_shadowed(folder: str) -> None:
    """Declines if a new interpreter would find in `folder` a module that this one has loaded from elsewhere."""
    for entry in os.scandir(folder or "."):
        name, _, ending = entry.name.partition(".")
        is_module = ending in ("py", "pyc") or (not ending and os.path.exists(f"{entry.path}/__init__.py"))
        if is_module and name in sys.modules and name != "__main__":
            _decline()


def _serve() -> None:
    """Lets an MCP server start as usual, and reseeds it when its call comes."""
    try:
        _await_call()
        _take_call()
    except BaseException:  # noqa: BLE001
        _fail()


def _run_own_script() -> None:
    """Adds the call's arguments to those of the script that Python was started on."""
    has_stdin, arguments = _await_call()
    _decline_if_shadowed("" if sys.argv[0] in ("-c", "-m") else os.path.dirname(os.path.realpath(sys.argv[0])))
    sys.argv += arguments
    getattr(sys, "orig_argv", []).extend(arguments)
    _take_call()
    if not has_stdin:
        _close_stdin()


def _run_anything() -> None:
    """Has Python run the call's `-c`, `-m`, script or stdin in place of the placeholder."""
    has_stdin, arguments = _await_call()
    sys.orig_argv[-len(_PLACEHOLDER) :] = arguments
    main = vars(sys.modules["__main__"])
    source: str | bytes | None
    first = arguments[0] if arguments else "-"
    if first == "-m" and len(arguments) > 1:
        sys.argv, folder, source, file = ["-m", *arguments[2:]], os.getcwd(), None, ""
    elif first == "-c" and len(arguments) > 1:
        sys.argv, folder, source, file = ["-c", *arguments[2:]], "", arguments[1] + "\n", "<string>"
        source.encode()
    elif first == "-":
        sys.argv, folder, source, file = arguments or [""], "", None, "<stdin>"
    elif first.endswith(".py") and not first.startswith("-") and os.path.isfile(first):
        file = os.path.join(os.getcwd(), first)
        with open(file, "rb") as script:
            sys.argv, folder, source = arguments, os.path.dirname(os.path.realpath(file)), script.read()
        # Python has its own words for a file that is not UTF-8 text.
        if "\0" in source.decode():
            _decline()
        main["__loader__"] = SourceFileLoader("__main__", file)
    else:
        _decline()
    _decline_if_shadowed(folder)
    _take_call()
    if not has_stdin:
        _close_stdin()

    if first == "-m":
        run = partial(vars(runpy)["_run_module_as_main"], arguments[1])
    else:
        if first != "-c":
            main.update(__file__=file, __cached__=None)
        run = _compile(sys.stdin.buffer.read() if source is None else source, file, main)
    _call_as_main(run, folder)


def _compile(source: str | bytes, file: str, main: dict[str, Any]) -> partial[Any]:
    """Returns what runs `source`, or raises the error that is in it."""
    compiler = partial(compile, source, file, "exec", dont_inherit=True)
    try:
        code = compiler()
    except Exception:  # noqa: BLE001
        import warnings

        # They have been printed once already.
        warnings.simplefilter("ignore")
        return compiler
    if file == "<string>":
        # This is how tracebacks come to quote the code of `-c`.
        vars(linecache)["_register_code"](code, source, file)
    return partial(exec, code, main)


def _call_as_main(run: Callable[[], Any], folder: str) -> None:
    """Has Python call `run` where it would run the placeholder, with `folder` first on its path.

    Formatting looks up a missing key in each table, which calls its function. All of that is in C, so no
    frame of this file is in a traceback or on the stack, and Python itself deals with any exception.
    """
    usual = vars(runpy)["_run_module_as_main"]

    def settle() -> None:
        vars(runpy)["_run_module_as_main"] = usual
        # Python has just put the placeholder's folder there.
        sys.path[0] = folder

    vars(runpy)["_run_module_as_main"] = partial("{0[0]}{1[0]}".format, defaultdict(settle), defaultdict(run))


def _fail() -> NoReturn:
    """Ends the process, where Python would report the error and go on to run its program."""
    sys.excepthook(*sys.exc_info())
    sys.stderr.flush()
    os._exit(1)


try:
    _step_aside()
    if _PROGRAM == "any":
        import linecache
        import runpy
        from collections import defaultdict
        from functools import partial
        from importlib.machinery import SourceFileLoader

        if not (3, 13, 3) <= sys.version_info < (3, 14):
            raise RuntimeError("only Python 3.13 can be prepared for any code; give a script in `args`")
    os.set_inheritable(_CALL, False)
    os.set_inheritable(_REPLY, False)
    exec(compile(_PREPARATION, "<prepare>", "exec", dont_inherit=True), _namespace)  # noqa: S102
    # A mistake in this code then fails the build. In a call it would only make the tool start afresh.
    exec(_RESEED, _namespace)  # noqa: S102
    sys.stdout.flush()
    sys.stderr.flush()
    # No later collection, not even the one at the exit, then has to look through all that was imported.
    gc.freeze()
    os.write(_REPLY, b"y")
    if _PROGRAM == "server":
        _thread.start_new_thread(_serve, ())
    elif _PROGRAM == "script":
        _run_own_script()
    else:
        _run_anything()
except BaseException:  # noqa: BLE001
    _fail()
