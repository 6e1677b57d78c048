"""Names a thread so that its counterpart in another process has the same name."""

import bisect
import collections
import re
import threading

# Python takes these numbers from one counter, which any earlier thread of the process has moved.
_NUMBERED = re.compile(r"(Thread|ThreadPoolExecutor|Dummy)-(\d+)(.*)")

_own = threading.local()
_naming = threading.Lock()
# By kind: the numbers, in order, of the threads that have been named.
_named: collections.defaultdict[str, list[int]] = collections.defaultdict(list)


def describe_current() -> tuple[str, int]:
    """Its name, and the number of threads in the process."""
    thread = threading.current_thread()
    if (numbered := _kind_and_number(thread)) is None:
        return thread.name, threading.active_count()
    if not hasattr(_own, "name"):
        with _naming:
            _own.name = _name_among_its_kind(*numbered)
    return _own.name, threading.active_count()


def _kind_and_number(thread: threading.Thread) -> tuple[str, int] | None:
    """Threads that run one function are of a kind. None for one that has been given a name."""
    if not (match := _NUMBERED.fullmatch(thread.name)):
        return None
    line = getattr(getattr(getattr(thread, "_target", None), "__code__", None), "co_firstlineno", 0)
    return f"{match[1]}{match[3]} {type(thread).__qualname__}:{line}", int(match[2])


def _name_among_its_kind(kind: str, number: int) -> str:
    """It counts the older ones that have made calls or yet may, so that threads which race get different names."""
    named, unfinished = _named[kind], filter(None, map(_kind_and_number, _unfinished_threads()))
    yet_to_call = [it for its_kind, it in unfinished if its_kind == kind and it < number and it not in named]
    name = f"{kind} {bisect.bisect_left(named, number) + len(yet_to_call)}"
    bisect.insort(named, number)
    return name


def _unfinished_threads() -> list[threading.Thread]:
    """With those that have yet to start, which `threading.enumerate` leaves out: who starts first is a race."""
    references = list(vars(threading)["_dangling"].data)
    threads = filter(None, (reference() for reference in references))
    unstarted = [thread for thread in threads if thread.ident is None]
    return list({*unstarted, *threading.enumerate()})
