"""The system's file calls, for kernels, which use them to handle a whole batch of files without the GIL."""

from batchline.core.jit import c_function

open_file = c_function("open", "intc", "uintp", "intc")
openat = c_function("openat", "intc", "intc", "uintp", "intc")
close = c_function("close", "intc", "intc")
lseek = c_function("lseek", "int64", "intc", "int64", "intc")
pread = c_function("pread", "intp", "intc", "uintp", "uintp", "int64")
pwrite = c_function("pwrite", "intp", "intc", "uintp", "uintp", "int64")
write = c_function("write", "intp", "intc", "uintp", "uintp")
ftruncate = c_function("ftruncate", "intc", "intc", "int64")
