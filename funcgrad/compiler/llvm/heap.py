"""The memory for tapes: a stack that grows through a list of chunks, so no tape ever moves another.

When a kernel ends, it leaves its first chunks for the next one, whose pages need not fault again.
Addresses are held as integers.
"""

from __future__ import annotations

import mmap

from .builder import BOOL, I8, I32, I64, PTR, VOID, Function, Module, Value, constant

HEAP_SYMBOL = "funcgrad_heap"
"""Two int64s that all kernels share: the first idle chunk, and the most bytes for one call."""

CHUNK_HEADER = 16  # the address of the next chunk, and that of its own end
HEAP_BYTES = 40  # one call's state, which ends with an empty chunk that heads the list
_TOP, _END, _CHUNK, _FIRST = 0, 8, 16, 24

_SMALLEST_CHUNK = 2**16
_MOST_KEPT = 2**27
_OWN_CHUNK = 2**24  # a tape of this size grows by `realloc`, which need not copy it
_HUGE_CHUNK = 2**22  # from which NumPy asks for huge pages too

_ZERO = constant(I64, 0)


def at(f: Function, address: Value, offset: int = 0) -> Value:
    pointer = f.cast("inttoptr", address, PTR)
    return f.offset(pointer, I8, offset) if offset else pointer


def _get(f: Function, address: Value, offset: int = 0) -> Value:
    return f.load(I64, at(f, address, offset))


def _size(f: Function, chunk: Value) -> Value:
    return f.binary("sub", _get(f, chunk, 8), chunk)


def _shared(f: Function) -> Value:
    f.module.declarations[HEAP_SYMBOL] = f"@{HEAP_SYMBOL} = external global i64"
    return Value(PTR, f"@{HEAP_SYMBOL}")


def _exchange_idle(f: Function, chunks: Value) -> Value:
    return f.let(I64, f"atomicrmw xchg {_shared(f)}, {chunks} acq_rel")


def _ask_for_huge_pages(f: Function, chunk: Value, size: Value) -> None:
    """Faulting in a long tape by small pages takes longer than filling it."""
    if (advice := getattr(mmap, "MADV_HUGEPAGE", None)) is None:
        return
    with f.when(f.compare("uge", size, _HUGE_CHUNK)):
        start = f.binary("and", chunk, -mmap.PAGESIZE)  # `realloc` must copy a mapping that is cut
        length = f.binary("sub", f.binary("add", chunk, size), start)
        f.call("madvise", I32, at(f, start), length, constant(I32, advice))


class Heap:
    """Instructions on the state at `pointer`. A block of 0 means that there was no room."""

    def __init__(self, f: Function, pointer: Value) -> None:
        self.f, self.pointer = f, pointer

    def _get(self, field: int) -> Value:
        return self.f.load(I64, self.f.offset(self.pointer, I8, field))

    def _set(self, field: int, value: Value) -> None:
        self.f.store(value, self.f.offset(self.pointer, I8, field))

    @property
    def _head(self) -> Value:
        return self.f.cast("ptrtoint", self.f.offset(self.pointer, I8, _FIRST), I64)

    @property
    def zero(self) -> Value:
        """The address of an int64 that is 0."""
        return self.f.binary("add", self._head, 8)

    def begin(self, *, takes_idle: bool) -> None:
        self._set(_FIRST, _exchange_idle(self.f, _ZERO) if takes_idle else _ZERO)
        self._set(_FIRST + 8, _ZERO)
        self.release((self._head, _ZERO))

    def hand_over(self) -> Value:
        """The chunks, for their new owner to free."""
        first = self._get(_FIRST)
        self._set(_FIRST, _ZERO)
        return first

    def end(self) -> None:
        f = self.f
        last, room = f.variable(self._head), f.variable(constant(I64, _MOST_KEPT))
        with f.loop() as loop:
            loop.leave_unless(f.compare("ne", chunk := _get(f, last.get()), 0))
            room.set(left := f.binary("sub", room.get(), _size(f, chunk)))
            loop.leave_unless(f.compare("sge", left, 0))
            last.set(chunk)
        self._free(_get(f, last.get()))
        f.store(_ZERO, at(f, last.get()))
        with f.when(f.compare("ne", first := self._get(_FIRST), 0)):
            self._free(_exchange_idle(f, first))

    def _free(self, first: Value) -> None:
        f, rest = self.f, self.f.variable(first)
        with f.loop() as loop:
            loop.leave_unless(f.compare("ne", chunk := rest.get(), 0))
            rest.set(_get(f, chunk))
            f.call("PyMem_RawFree", VOID, at(f, chunk))

    def mark(self) -> tuple[Value, Value]:
        return self._get(_CHUNK), self._get(_TOP)

    def release(self, mark: tuple[Value, Value]) -> None:
        """Take back all that was allocated since the mark."""
        chunk, top = mark
        self._set(_CHUNK, chunk)
        self._set(_TOP, top)
        self._set(_END, _get(self.f, chunk, 8))

    def allocate(self, nbytes: Value) -> Value:
        f = self.f
        block = f.variable(top := self._get(_TOP))
        self._set(_TOP, f.binary("add", top, nbytes))
        is_full = f.compare("ugt", nbytes, f.binary("sub", self._get(_END), top))
        with f.when(is_full):
            block.set(self._call("in_next_chunk", nbytes))
        return block.get()

    def grown(self, block: Value, used: Value, nbytes: Value) -> Value:
        """A longer block with the same contents. The old one must not be used again."""
        return self._call("grown", block, used, nbytes)

    def padded(self, block: Value, used: Value, nbytes: Value) -> Value:
        """A copy of a block, with zeros after it."""
        return self._call("padded", block, used, nbytes)

    def _call(self, name: str, *arguments: Value) -> Value:
        module: Module = self.f.module
        if name not in module.functions:
            f = module.function(name, I64, [PTR, *[I64] * len(arguments)], "noinline cold")
            f.ret(getattr(Heap(f, f.parameters[0]), f"_define_{name}")(*f.parameters[1:]))
        return self.f.call(name, I64, self.pointer, *arguments)

    def _total(self) -> Value:
        f = self.f
        total, rest = f.variable(_ZERO), f.variable(self._get(_FIRST))
        with f.loop() as loop:
            loop.leave_unless(f.compare("ne", chunk := rest.get(), 0))
            total.set(f.binary("add", total.get(), _size(f, chunk)))
            rest.set(_get(f, chunk))
        return total.get()

    def _allow(self, total: Value) -> None:
        """The system promises more memory than it has, and would kill the process instead."""
        f = self.f
        f.return_if(f.compare("ugt", total, f.load(I64, f.offset(_shared(f), I64, 1))), _ZERO)

    def _define_in_next_chunk(self, nbytes: Value) -> Value:
        f, current = self.f, self._get(_CHUNK)
        needed = f.binary("add", nbytes, CHUNK_HEADER)
        with f.loop() as loop:  # free the idle chunks that are too small
            loop.leave_unless(f.compare("ne", chunk := _get(f, current), 0))
            loop.leave_unless(f.compare("ult", _size(f, chunk), needed))
            f.store(_get(f, chunk), at(f, current))
            f.call("PyMem_RawFree", VOID, at(f, chunk))
        with f.when(f.compare("eq", _get(f, current), 0)):
            total = self._total()
            ample = f.intrinsic("umax", f.binary("lshr", total, 2), _SMALLEST_CHUNK)
            ample = f.intrinsic("umax", ample, needed)
            size = f.select(f.compare("uge", nbytes, _OWN_CHUNK), needed, ample)
            self._allow(f.binary("add", total, size))
            chunk = f.cast("ptrtoint", f.call("PyMem_RawMalloc", PTR, size), I64)
            f.return_if(f.compare("eq", chunk, 0), _ZERO)
            _ask_for_huge_pages(f, chunk, size)
            f.store(_ZERO, at(f, chunk))
            f.store(f.binary("add", chunk, size), at(f, chunk, 8))
            f.store(chunk, at(f, current))
        chunk = _get(f, current)
        self.release((chunk, f.binary("add", chunk, needed)))
        return f.binary("add", chunk, CHUNK_HEADER)

    def _define_grown(self, block: Value, used: Value, nbytes: Value) -> Value:
        f, old = self.f, self.f.binary("sub", block, CHUNK_HEADER)
        previous = f.variable(self._head)
        with f.loop() as loop:
            loop.leave_unless(f.compare("uge", used, _OWN_CHUNK))
            loop.leave_unless(f.compare("ne", chunk := _get(f, previous.get()), 0))
            fills = f.compare("eq", _get(f, chunk, 8), f.binary("add", block, used))
            with f.when(f.binary("and", f.compare("eq", chunk, old), fills)):
                self._allow(f.binary("add", self._total(), f.binary("sub", nbytes, used)))
                size = f.binary("add", nbytes, CHUNK_HEADER)
                new = f.cast("ptrtoint", f.call("PyMem_RawRealloc", PTR, at(f, old), size), I64)
                f.return_if(f.compare("eq", new, 0), _ZERO)
                f.store(new, at(f, previous.get()))
                f.store(end := f.binary("add", new, size), at(f, new, 8))
                with f.when(f.compare("eq", self._get(_CHUNK), old)):
                    self.release((new, end))
                f.return_if(constant(BOOL, True), f.binary("add", new, CHUNK_HEADER))
            previous.set(chunk)
        return self._copied(block, used, nbytes)

    def _define_padded(self, block: Value, used: Value, nbytes: Value) -> Value:
        f, new = self.f, self._copied(block, used, nbytes)
        rest = at(f, f.binary("add", new, used)), constant(I8, 0), f.binary("sub", nbytes, used)
        f.call("llvm.memset.p0.i64", VOID, *rest, constant(BOOL, False))
        return new

    def _copied(self, block: Value, used: Value, nbytes: Value) -> Value:
        f, new = self.f, self.allocate(nbytes)
        f.return_if(f.compare("eq", new, 0), _ZERO)
        f.call("llvm.memcpy.p0.p0.i64", VOID, at(f, new), at(f, block), used, constant(BOOL, False))
        return new
