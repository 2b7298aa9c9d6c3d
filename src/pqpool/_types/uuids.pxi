# UUIDs.

cdef object UUID_INT = _UUID.int
cdef object UUID_IS_SAFE = _UUID.is_safe
cdef object SAFETY_UNKNOWN = SafeUUID.unknown


cdef object binary_uuid(Type self, const char* data, Py_ssize_t size):
    if size != 16:
        malformed()
    number = long_from_16_bytes(<const unsigned char*>data)
    return new_with_slots(UUID, UUID_INT, number, UUID_IS_SAFE, SAFETY_UNKNOWN)


cdef object text_uuid(Type self, const char* data, Py_ssize_t size):
    cdef Reader reader = Reader(data, data + size)
    cdef const char* digits
    cdef char[16] raw
    cdef int i
    for i in range(16):
        skip(&reader, "-")
        digits = take(&reader, 2)
        raw[i] = hex_digit(digits[0]) << 4 | hex_digit(digits[1])
    expect_end(&reader)
    return binary_uuid(self, raw, 16)


cdef inline int put_binary_uuid(Buffer* out, value) except -1:
    return long_to_16_bytes(int(value.int), <unsigned char*>extend(out, 16))
