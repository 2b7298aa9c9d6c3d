# Text, bytes, and the types that a function makes from their text.


cdef object any_str(Type self, const char* data, Py_ssize_t size):
    return PyUnicode_DecodeUTF8(data, size, NULL)


cdef object any_void(Type self, const char* data, Py_ssize_t size):
    return None


cdef object text_by_function(Type self, const char* data, Py_ssize_t size):
    return self.function(PyUnicode_DecodeUTF8(data, size, NULL))


def _parse_inet(text):
    return ipaddress.ip_interface(text) if "/" in text else ipaddress.ip_address(text)


cdef int put_str(Encoder encoder, str value) except -1:
    cdef Py_ssize_t size
    cdef const char* data = PyUnicode_AsUTF8AndSize(value, &size)
    if memchr(data, 0, size) != NULL:
        raise ValueError(NO_NUL)
    encoder.ascii &= PyUnicode_IS_ASCII(value)
    return put(&encoder.out, data, size)


cdef object binary_bytea(Type self, const char* data, Py_ssize_t size):
    return PyBytes_FromStringAndSize(data, size)


cdef object text_bytea(Type self, const char* data, Py_ssize_t size):
    """Reads both settings of bytea_output: the escape form doubles a backslash, so never starts like hex."""
    cdef Reader reader = Reader(data, data + size)
    cdef const char* digits
    cdef Py_ssize_t length = 0
    cdef bint is_hex = skip(&reader, "\\x")
    cdef bytes value = PyBytes_FromStringAndSize(NULL, (size - 2) // 2 if is_hex else size)
    cdef char* to = PyBytes_AS_STRING(value)
    while reader.at < reader.end:
        if is_hex:
            digits = take(&reader, 2)
            to[length] = hex_digit(digits[0]) << 4 | hex_digit(digits[1])
        elif skip(&reader, "\\\\"):
            to[length] = c"\\"
        elif skip(&reader, "\\"):
            digits = take(&reader, 3)
            to[length] = hex_digit(digits[0]) << 6 | hex_digit(digits[1]) << 3 | hex_digit(digits[2])
        else:
            to[length] = take(&reader, 1)[0]
        length += 1
    return value[:length]
