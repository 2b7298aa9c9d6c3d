# A growable run of bytes. It starts zeroed, and the object that embeds it frees `data`.
# It is raw memory, because the allocator of a free-threaded Python keeps even huge blocks.

from cpython.mem cimport PyMem_RawRealloc
from libc.stdint cimport uint64_t
from libc.string cimport memcpy


cdef struct Buffer:
    char* data
    Py_ssize_t size
    Py_ssize_t capacity


cdef inline char* extend(Buffer* out, Py_ssize_t count) except NULL:
    """Adds `count` bytes for the caller to fill."""
    cdef Py_ssize_t capacity
    cdef char* grown
    if out.size + count >= out.capacity:
        capacity = max(out.size + count + 1, out.capacity * 2, 96)
        grown = <char*>PyMem_RawRealloc(out.data, capacity)
        if grown == NULL:
            raise MemoryError
        out.data = grown
        out.capacity = capacity
    out.size += count
    return out.data + out.size - count


cdef inline int put(Buffer* out, const char* data, Py_ssize_t count) except -1:
    memcpy(extend(out, count), data, count)
    return 0


cdef inline int put_byte(Buffer* out, char byte) except -1:
    extend(out, 1)[0] = byte
    return 0


cdef inline void store_big_endian(char* to, uint64_t value, int width) noexcept:
    cdef int i
    for i in range(width):
        to[i] = <char>(value >> (8 * (width - 1 - i)))


cdef inline int put_big_endian(Buffer* out, uint64_t value, int width) except -1:
    store_big_endian(extend(out, width), value, width)
    return 0
