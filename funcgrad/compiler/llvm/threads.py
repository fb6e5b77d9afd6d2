"""The thread pool, as a module of its own: its workers outlive the kernels that they serve.

The caller publishes a job and takes tiles from its front; workers take them from its back, so each
tends to meet the memory that it had before. A worker spins for a while, then sleeps on a lock. The
caller never waits for a tile that nobody has taken, so it finishes alone if the workers are asleep,
lost in a fork or serving another caller.
"""

from __future__ import annotations

from ..loop_ir.tiles import SCRATCH_BYTES
from ..target import is_x86
from .builder import BOOL, I8, I32, I64, PTR, VOID, Function, Module, Value, constant
from .frame import aligned

POOL_SYMBOL, YIELD_SYMBOL, SHARE_OUT = "funcgrad_pool", "funcgrad_yield", "funcgrad_share_out"
MOST_WORKERS = 63

# Byte offsets in the pool, which is all zeros to begin with, apart from the number wanted.
WORKERS_WANTED = 0
_WORKERS_STARTED, _IN_USE = 8, 16
_UNTAKEN, _TASK, _TABLE, _ARENA = 128, 136, 144, 152  # the first packs two 32-bit tile numbers
_FINISHED = 256  # tiles that workers have run
_BEDS = 384  # for each worker: whether it sleeps, and its lock
POOL_BYTES = _BEDS + 16 * MOST_WORKERS

_ONE = constant(I64, 1)
_SPINS = 2**13  # about 0.2 ms

TASK_PARAMETERS = [PTR, PTR, PTR, I64]


def run_tasks(
    f: Function, task: str, count: int, table: Value, arena: Value, scratch: Value
) -> None:
    """Call `task(table, arena, scratch, k)` for k below `count`. Workers have their own scratch."""
    f.call(SHARE_OUT, VOID, Value(PTR, f"@{task}"), table, arena, scratch, constant(I64, count))


def pool_module() -> Module:
    module = Module()
    module.declarations[POOL_SYMBOL] = f"@{POOL_SYMBOL} = external global i8"
    _define_take(module)
    _define_worker(module)
    _define_share_out(module)
    return module


def _field(f: Function, offset: int | Value) -> Value:
    return f.offset(Value(PTR, f"@{POOL_SYMBOL}"), I8, offset)


def _read(f: Function, field: Value) -> Value:
    return f.let(I64, f"load atomic i64, {field} acquire, align 8")


def _write(f: Function, field: Value, number: Value) -> None:
    f.do(f"store atomic {number}, {field} release, align 8")


def _update(f: Function, operation: str, field: Value, number: Value) -> Value:
    return f.let(I64, f"atomicrmw {operation} {field}, {number} acq_rel")


def _pause(f: Function) -> None:
    if is_x86():
        f.call("llvm.x86.sse2.pause", VOID)


def _define_take(module: Module) -> None:
    """Run tiles until none is left, and return how many that was."""
    f = module.function("take_tiles", I64, [BOOL, PTR], "noinline")
    (from_front, scratch), taken = f.parameters, f.variable(constant(I64, 0))
    with f.loop() as loop:
        both = _read(f, _field(f, _UNTAKEN))
        front, back = f.binary("and", both, 2**32 - 1), f.binary("lshr", both, 32)
        loop.leave_unless(f.compare("ult", front, back))
        rest = f.binary("add", both, f.select(from_front, constant(I64, 1), -(2**32)))
        swap = f.let(I64, f"cmpxchg {_field(f, _UNTAKEN)}, {both}, {rest} acq_rel acquire")
        with f.when(f.let(BOOL, f"extractvalue {{i64, i1}} {swap.name}, 1")):
            # The job cannot end, and so cannot change, until we report this tile as finished.
            task, table, arena = (f.load(PTR, _field(f, k)) for k in (_TASK, _TABLE, _ARENA))
            tile = f.select(from_front, front, f.binary("sub", back, 1))
            f.do(f"call void {task.name}({table}, {arena}, {scratch}, {tile})")
            taken.set(f.binary("add", taken.get(), 1))
    f.ret(taken.get())


def _define_worker(module: Module) -> None:
    f = module.function("work", VOID, [PTR], "noinline")
    (bed,), idle = f.parameters, f.variable(constant(I64, 0))
    memory = f.call("PyMem_RawMalloc", PTR, constant(I64, SCRATCH_BYTES))
    f.return_if(f.compare("eq", memory, Value(PTR, "null")))
    scratch = aligned(f, memory)
    with f.loop():
        taken = f.call("take_tiles", I64, constant(BOOL, False), scratch)
        idle.set(f.binary("add", idle.get(), 1))
        with f.when(f.compare("ne", taken, 0)):
            _update(f, "add", _field(f, _FINISHED), taken)
            idle.set(constant(I64, 0))
        _pause(f)
        with f.when(f.compare("sgt", idle.get(), _SPINS)):
            _write(f, bed, _ONE)
            f.call(
                "PyThread_acquire_lock", I32, f.load(PTR, f.offset(bed, I8, 8)), constant(I32, 1)
            )
            idle.set(constant(I64, 0))
    f.ret()


def _bed(f: Function, worker: Value) -> Value:
    return f.offset(_field(f, _BEDS), I8, f.binary("mul", worker, 16))


def _define_share_out(module: Module) -> None:
    f = module.function(SHARE_OUT, VOID, [PTR, *TASK_PARAMETERS])
    f.linkage = "external"
    task, table, arena, scratch, count = f.parameters
    with f.when(f.compare("ne", _update(f, "xchg", _field(f, _IN_USE), _ONE), 0)):
        with f.count(0, count) as tile:
            f.do(f"call void {task.name}({table}, {arena}, {scratch}, {tile})")
        f.return_if(constant(BOOL, True))
    for offset, pointer in ((_TASK, task), (_TABLE, table), (_ARENA, arena)):
        f.store(pointer, _field(f, offset))
    _write(f, _field(f, _FINISHED), constant(I64, 0))
    _write(f, _field(f, _UNTAKEN), f.binary("shl", count, 32))
    _wake_workers(f, f.binary("sub", count, 1))
    others = f.binary("sub", count, f.call("take_tiles", I64, constant(BOOL, True), scratch))
    waited = f.variable(constant(I64, 0))
    with f.loop() as loop:
        loop.leave_unless(f.compare("ne", _read(f, _field(f, _FINISHED)), others))
        _pause(f)
        waited.set(f.binary("add", waited.get(), 1))
        with f.when(f.compare("sgt", waited.get(), _SPINS)):  # its worker may need this core
            f.call(YIELD_SYMBOL, I32)
    _write(f, _field(f, _IN_USE), constant(I64, 0))
    f.ret()


def _wake_workers(f: Function, most: Value) -> None:
    """Have as many awake as the job can use, starting those that do not exist yet."""
    useful = f.intrinsic("smin", _read(f, _field(f, WORKERS_WANTED)), most)
    with f.count(0, useful) as worker:
        bed = _bed(f, worker)
        lock_field = f.offset(bed, I8, 8)
        with f.when(f.compare("ne", _read(f, bed), 0)):
            _write(f, bed, constant(I64, 0))
            f.call("PyThread_release_lock", VOID, f.load(PTR, lock_field))
        with f.when(f.compare("eq", worker, _read(f, _field(f, _WORKERS_STARTED)))):
            _update(f, "add", _field(f, _WORKERS_STARTED), _ONE)
            lock = f.call("PyThread_allocate_lock", PTR)
            with f.when(f.let(BOOL, f"icmp ne {lock}, null")):
                f.call("PyThread_acquire_lock", I32, lock, constant(I32, 1))
                f.store(lock, lock_field)
                f.call("PyThread_start_new_thread", I64, Value(PTR, "@work"), bed)
