"""Refuses a pickle that would cost too much to load, before it is loaded.

An allow-list does not cover that: a few damaged bytes can ask for a memo of billions of slots, or for the
hash of a tuple that holds another twice, sixty levels down. Jobs share few shapes, so each is judged once.
"""

import pickletools
from functools import lru_cache

_MOST_WORK = 2_000_000
_MOST_MEMOS = 1 << 18
_CACHED_STEPS = 2000

_OPCODES = {ord(each.code): each for each in pickletools.opcodes}
_CODES = {each.name: code for code, each in _OPCODES.items()}
_MARK, _STOP, _MEMOIZE, _GLOBAL = (_CODES[name] for name in ("MARK", "STOP", "MEMOIZE", "GLOBAL"))
_GETS = {_CODES["BINGET"], _CODES["LONG_BINGET"]}
_PUTS = {_CODES["BINPUT"], _CODES["LONG_BINPUT"]}
_TUPLES = {_CODES[name] for name in ("TUPLE", "TUPLE1", "TUPLE2", "TUPLE3", "FROZENSET")}
_LONG_TEXTS = {_CODES["BINUNICODE"], _CODES["BINBYTES"]}
_SHORT_TEXTS = {_CODES[name] for name in ("SHORT_BINUNICODE", "SHORT_BINBYTES", "LONG1")}
_PLAIN = (
    "PROTO FRAME STOP MARK MEMOIZE NONE NEWTRUE NEWFALSE BININT BININT1 BININT2 BINFLOAT EMPTY_TUPLE TUPLE "
    "TUPLE1 TUPLE2 TUPLE3 EMPTY_LIST APPEND APPENDS EMPTY_DICT SETITEM SETITEMS EMPTY_SET ADDITEMS FROZENSET "
    "STACK_GLOBAL REDUCE NEWOBJ BUILD"
)
_WIDTHS = {code: 1 + (op.arg.n if op.arg else 0) for code, op in _OPCODES.items()}
_PLAIN_WIDTHS = [
    _WIDTHS[c] if c in _OPCODES and _OPCODES[c].name in _PLAIN.split() else 0 for c in range(256)
]


def check_bounds(data: bytes) -> None:
    shape = _shape_of(data)
    (_judge_once if len(shape) < _CACHED_STEPS else _judge)(shape)


def _shape_of(data: bytes) -> tuple[int, ...]:
    """Each opcode, with a memo's index or a long text's size in the bits above it."""
    shape, at, code = [], 0, 0
    while code != _STOP:
        code = data[at]
        if width := _PLAIN_WIDTHS[code]:
            at += width
        elif code in _SHORT_TEXTS:
            at += 2 + data[at + 1]
        elif code in _GETS or code in _PUTS:
            code |= int.from_bytes(data[at + 1 : (at := at + _WIDTHS[code])], "little") << 8
        elif code in _LONG_TEXTS:
            size = int.from_bytes(data[at + 1 : at + 5], "little")
            code, at = code | size & ~0xFF, at + 5 + size
        elif code == _GLOBAL:
            at = data.index(b"\n", data.index(b"\n", at) + 1) + 1
        else:
            raise ValueError(f"byte {at} is not an opcode that a job needs in protocols 2 to 5")
        shape.append(code)
    return tuple(shape)


def _judge(shape: tuple[int, ...]) -> None:
    """Act out the load, with each value replaced by what it would cost to hash or copy."""
    stacks: list[list[int]] = [[]]
    memo: dict[int, int] = {}
    work = 0
    for step in shape:
        number, code = divmod(step, 256)
        if code == _MARK:
            stacks.append([])
        elif code == _MEMOIZE or code in _PUTS:
            if number > _MOST_MEMOS:
                raise ValueError("it asks for too much memory")
            memo[len(memo) if code == _MEMOIZE else number] = stacks[-1][-1]
        elif code in _GETS:
            stacks[-1].append(memo[number])
        else:
            takes, cost = _OPCODES[code].stack_before, 0
            if pickletools.markobject in takes:
                takes, cost = takes[: takes.index(pickletools.markobject)], sum(stacks.pop())
            taken = [stacks[-1].pop() for _each in takes]
            cost += sum(taken)
            if (work := work + cost) > _MOST_WORK:
                raise ValueError("it is nested too deeply")
            if _OPCODES[code].stack_after:
                # BUILD and its kin leave their object in place, and that may be a tuple.
                stacks[-1].append(1 + cost if code in _TUPLES else taken[-1] if taken else 1 + 16 * number)


_judge_once = lru_cache(maxsize=1024)(_judge)
