"""Teaches gdb the `gpu` command, and keeps it informed about kernels. `ironstone debug` loads it."""

from __future__ import annotations

import os
import struct
import subprocess
import tempfile
from typing import Any, NamedTuple

import gdb

# The addresses and the layout of `debug/view.rs`.
VIEW = 0x3002 << 32
HAS_STOPPED, IS_SWITCHING = VIEW + 4, VIEW + 8
FAULT = 1
MESSAGES = {
    FAULT: "The kernel accesses address {address:#x}, which is not mapped.",
    2: "The kernel traps: an assertion failed, or it called abort.",
    3: "The kernel overflows its stack.",
    4: "The checker made the report above.",
    6: "The launch has no such thread.",
    7: "That block has run. To see it, run again to a breakpoint with a condition on blockIdx.",
}
# The loader's audit module maps these addresses.
PLACEHOLDERS = 0x3003 << 32
# Set by `ironstone debug`: the command that starts the program, and lists its device code.
COMMAND = "IRONSTONE_DEBUG_COMMAND"


class Thread(NamedTuple):
    """The thread of a kernel that the program is stopped in."""

    reason: int
    is_active: bool
    has_ended: bool
    block: tuple[int, ...]
    thread: tuple[int, ...]
    fault_address: int

    def __str__(self) -> str:
        state = ", which has ended" if self.has_ended else "" if self.is_active else ", inactive"
        return f"[Block {self.block}, thread {self.thread}{state}]"


def read(address: int, layout: str) -> tuple[int, ...] | None:
    try:
        memory = gdb.selected_inferior().read_memory(address, struct.calcsize(layout))
    except gdb.error:
        return None
    return struct.unpack(layout, bytes(memory))


def write(address: int, *words: int) -> None:
    gdb.selected_inferior().write_memory(address, struct.pack(f"<{len(words)}I", *words))


def presented() -> Thread | None:
    words = read(VIEW, "<18IQ")
    if not words or not words[0]:
        return None
    return Thread(words[9], bool(words[10]), bool(words[11]), words[12:15], words[15:18], words[18])


def required() -> Thread:
    thread = presented()
    if not thread:
        raise gdb.GdbError("The program is not stopped in a kernel that was built with -g.")
    return thread


def quietly(command: str) -> None:
    gdb.execute(command, to_string=True)


class Placeholders:
    """The symbols of device code that is not loaded yet. Without them, a breakpoint on a kernel's
    line would move to the host's next one."""

    def __init__(self) -> None:
        self.folder = tempfile.TemporaryDirectory(prefix="ironstone-")
        self.searched: set[str] = set()
        self.offsets: dict[str, int] = {}
        self.added: set[str] = set()
        self.replaced: set[str] = set()
        self.end = PLACEHOLDERS

    def search(self, binary: str) -> None:
        if binary in self.searched or not os.path.isfile(binary):
            return
        self.searched.add(binary)
        command = [os.environ[COMMAND], "debug-symbols", binary, self.folder.name]
        listing = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False).stdout
        for identity, size in map(str.split, listing.splitlines()):
            if identity not in self.offsets:
                self.offsets[identity] = self.end
                self.end += int(size)

    def update(self) -> None:
        """In a new process, their addresses can take no breakpoint until the loader has run."""
        can_add = gdb.selected_inferior().pid == 0 or read(PLACEHOLDERS, "B") is not None
        wanted = set(self.offsets) - self.replaced if can_add else set()
        for identity in self.added - wanted:
            self.added.remove(identity)
            quietly(f"with confirm off -- remove-symbol-file -a {self.offsets[identity] + 1}")
        for identity in wanted - self.added:
            self.added.add(identity)
            path = os.path.join(self.folder.name, identity)
            quoted = path.replace("\\", "\\\\").replace('"', '\\"')
            quietly(f'with confirm off -- add-symbol-file "{quoted}" -o {self.offsets[identity]}')


class Session:
    def __init__(self) -> None:
        self.placeholders = Placeholders()
        self.runtime_stop: gdb.Breakpoint | None = None
        self.passes_fault = False
        gdb.events.new_objfile.connect(self.on_objfile)
        gdb.events.new_thread.connect(self.on_thread)
        gdb.events.exited.connect(self.on_exit)
        gdb.events.stop.connect(self.on_stop)
        for objfile in gdb.objfiles():
            self.placeholders.search(objfile.filename)
        self.placeholders.update()

    def on_objfile(self, event: Any) -> None:
        objfile = event.new_objfile
        if objfile.filename.startswith(self.placeholders.folder.name):
            return
        if objfile.filename.startswith("<in-memory"):
            self.placeholders.replaced.add(objfile.build_id)
            if objfile.build_id and not self.runtime_stop:
                self.runtime_stop = gdb.Breakpoint("ironstone_kernel_stop", internal=True)
                self.runtime_stop.silent = True
        else:
            self.placeholders.search(objfile.filename)
        self.placeholders.update()

    def on_thread(self, _event: Any) -> None:
        self.placeholders.update()

    def on_exit(self, _event: Any) -> None:
        self.placeholders.replaced.clear()
        self.catch_faults()

    def catch_faults(self) -> None:
        if self.passes_fault:
            quietly("handle SIGSEGV stop print")
            self.passes_fault = False

    def on_stop(self, event: Any) -> None:
        thread = presented()
        if not thread:
            return
        self.catch_faults()
        if self.runtime_stop in getattr(event, "breakpoints", ()):
            quietly("set $pc = $rax")
            if thread.reason in MESSAGES:
                print(MESSAGES[thread.reason].format(address=thread.fault_address))
            if thread.reason == FAULT:
                # The access itself is still to come.
                quietly("handle SIGSEGV nostop noprint")
                self.passes_fault = True
            print(thread)
            gdb.execute("frame")
        elif isinstance(event, gdb.BreakpointEvent) or thread.has_ended:
            print(thread)
        write(HAS_STOPPED, 1)


def coordinates(text: str) -> tuple[int, ...]:
    numbers = text.strip("() ").replace(",", " ").split()
    if not 1 <= len(numbers) <= 3 or not all(it.isdigit() and len(it) < 10 for it in numbers):
        raise gdb.GdbError("Give an id as X, X,Y or X,Y,Z.")
    return (*map(int, numbers), 0, 0)[:3]


def switch(block: tuple[int, ...], thread: tuple[int, ...]) -> None:
    write(IS_SWITCHING, 1, *block, *thread)
    gdb.execute("continue")


class Gpu(gdb.Command):
    """Say which thread of a kernel the program is stopped in."""

    def invoke(self, argument: str, _from_tty: bool) -> None:
        if argument:
            raise gdb.GdbError("The commands are `gpu thread`, `gpu block` and `gpu registers`.")
        print(required())


class GpuThread(gdb.Command):
    """Switch to another thread of the block: gpu thread X[,Y[,Z]]
    If it has not started, the program runs until it reaches the current instruction."""

    def invoke(self, argument: str, _from_tty: bool) -> None:
        switch(required().block, coordinates(argument))


class GpuBlock(gdb.Command):
    """Switch to the same thread of a later block: gpu block X[,Y[,Z]]
    The program runs until that thread reaches the current instruction."""

    def invoke(self, argument: str, _from_tty: bool) -> None:
        switch(coordinates(argument), required().thread)


class GpuRegisters(gdb.Command):
    """Print the thread's AMD registers, up to the last that is not zero.
    In expressions they are members of `amd`, such as amd.v[3] and amd.exec."""

    def invoke(self, _argument: str, _from_tty: bool) -> None:
        required()
        registers = gdb.lookup_global_symbol("amd").value()
        for name in ("pc", "exec", "vcc", "m0", "scc"):
            print(f"{name:6}{int(registers[name]):#x}")
        for file, count in (("s", 106), ("v", 512)):
            words = [int(registers[file][index]) for index in range(count)]
            while words and not words[-1]:
                words.pop()
            for index, word in enumerate(words):
                (single,) = struct.unpack("f", struct.pack("I", word))
                print(f"{file}{index:<5}{word:#010x} {word:>11} {single:>14.7g}")


Gpu("gpu", gdb.COMMAND_RUNNING, gdb.COMPLETE_COMMAND, True)
GpuThread("gpu thread", gdb.COMMAND_RUNNING)
GpuBlock("gpu block", gdb.COMMAND_RUNNING)
GpuRegisters("gpu registers", gdb.COMMAND_DATA)
quietly(f'set exec-wrapper "${COMMAND}" run --')
quietly("set breakpoint pending on")
quietly("set print thread-events off")
for headers in ("*/hip/amd_detail/*", "*/hiprtc_runtime.h", "*/__clang_hip_*.h"):
    quietly(f"skip -gfile {headers}")
SESSION = Session()
quietly(f"set environment IRONSTONE_DEBUGGED={SESSION.placeholders.folder.name}")
