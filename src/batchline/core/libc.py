"""The system's file calls, for kernels, which use them to handle a whole batch of files without the GIL.

They are those of POSIX. On Windows each is made of that system's calls, and a file is a handle and not a descriptor.
Paths and buffers are given by address, and a path is UTF-8 that ends in a zero byte.
"""

import os
import sys

import numpy as np

from batchline.core.jit import c_function, routine
from batchline.core.vectors import Operand, load_64, load_u8, load_u16, machine_code, store_64

if sys.platform != "win32":
    READING = os.O_RDONLY | os.O_CLOEXEC | os.O_NONBLOCK  # opening a pipe must not wait
    WRITING, APPENDING = os.O_RDWR | os.O_CLOEXEC, os.O_WRONLY | os.O_APPEND | os.O_CLOEXEC

    open_file = open_folder = c_function("open", "intc", "uintp", "intc")
    openat = c_function("openat", "intc", "intc", "uintp", "intc")
    close = close_folder = c_function("close", "intc", "intc")
    lseek = c_function("lseek", "int64", "intc", "int64", "intc")
    pread = c_function("pread", "intp", "intc", "uintp", "uintp", "int64")
    pwrite = c_function("pwrite", "intp", "intc", "uintp", "uintp", "int64")
    write = c_function("write", "intp", "intc", "uintp", "uintp")
    ftruncate = c_function("ftruncate", "intc", "intc", "int64")

else:
    READING, WRITING, APPENDING = 0x80000000, 0xC0000000, 0x00100004  # rights of access
    SHARE_ALL, OPEN_EXISTING, UTF_8, ONLY_VALID, END_OF_FILE_INFO = 7, 3, 65001, 8, 6
    LONGEST_PATH, LARGEST_TRANSFER = 1024, 1 << 30  # beyond these a call fails, and Python takes over
    SLASH, COLON = b"/:"

    _create_file = c_function("CreateFileW", "intp", "intp", "uint32", "uint32", "intp", "uint32", "uint32", "intp")
    _to_utf_16 = c_function("MultiByteToWideChar", "intc", "uint32", "uint32", "intp", "intc", "intp", "intc")
    _read_file = c_function("ReadFile", "intc", "intp", "intp", "uint32", "intp", "intp")
    _write_file = c_function("WriteFile", "intc", "intp", "intp", "uint32", "intp", "intp")
    _seek = c_function("SetFilePointerEx", "intc", "intp", "int64", "intp", "uint32")
    _set_information = c_function("SetFileInformationByHandle", "intc", "intp", "intc", "intp", "uint32")
    close = c_function("CloseHandle", "intc", "intp")

    @machine_code
    def _on_stack(zero: Operand) -> Operand:
        """The address of room for a path, or for a few numbers, until the routine returns."""
        builder, number = zero.builder, zero.value.type
        with builder.goto_entry_block():
            room = builder.alloca(number, LONGEST_PATH // 4)
        return Operand(builder, builder.ptrtoint(room, number), zero.vector_bytes)

    @routine
    def open_folder(path: int, access: int) -> int:
        """Windows opens files by their whole path, so a folder stands for its own, which must end in a slash."""
        return np.int64(path)

    @routine
    def close_folder(folder: int) -> int:
        return 0

    @routine
    def openat(folder: int, name: int, access: int) -> int:
        path, start, name = _on_stack(0), 0, np.int64(name)
        if folder and load_u8(name) == SLASH and load_u8(name + 1) != SLASH:  # its drive is the folder's
            return -1
        if folder and load_u8(name) != SLASH and not (load_u8(name) and load_u16(name + 1) == SLASH << 8 | COLON):
            start = _to_utf_16(UTF_8, ONLY_VALID, folder, -1, path, LONGEST_PATH) - 1
        if start < 0 or not _to_utf_16(UTF_8, ONLY_VALID, name, -1, path + 2 * start, LONGEST_PATH - start):
            return -1
        return _create_file(path, access, SHARE_ALL, 0, OPEN_EXISTING, 0, 0)

    @routine
    def open_file(path: int, access: int) -> int:
        return openat(0, path, access)

    @routine
    def lseek(file: int, offset: int, whence: int) -> int:
        position = _on_stack(0)
        return load_64(position) if _seek(file, offset, position, whence) else -1

    @routine
    def _transfer(is_read: bool, file: int, data: int, size: int, offset: int) -> int:
        """An offset of -1 is the end of the file."""
        count = _on_stack(0)
        overlapped = count + 8  # a structure of four numbers, of which the third is the offset
        for field in range(5):
            store_64(count + 8 * field, offset if field == 3 else 0)
        if size > LARGEST_TRANSFER:
            return -1
        if is_read:
            return load_64(count) if _read_file(file, data, size, count, overlapped) else -1
        return load_64(count) if _write_file(file, data, size, count, overlapped) else -1

    @routine
    def pread(file: int, data: int, size: int, offset: int) -> int:
        return _transfer(True, file, np.int64(data), size, offset) if offset >= 0 else -1

    @routine
    def pwrite(file: int, data: int, size: int, offset: int) -> int:
        return _transfer(False, file, np.int64(data), size, offset)

    @routine
    def write(file: int, data: int, size: int) -> int:
        """Only for a file that was opened for appending."""
        return pwrite(file, data, size, -1)

    @routine
    def ftruncate(file: int, size: int) -> int:
        end = _on_stack(0)
        store_64(end, size)
        return 0 if _set_information(file, END_OF_FILE_INFO, end, 8) else -1
