# Where a token of SQL ends.

cdef inline bint is_digit(char byte) noexcept:
    return c"0" <= byte <= c"9"


cdef inline bint starts_word(char byte) noexcept:
    return c"a" <= byte | 0x20 <= c"z" or byte == c"_" or byte & 0x80


cdef inline bint is_in_operator(char byte) noexcept:
    return byte in b"+-*/<>=~!@#%^&|`?"


cdef const char* past_blanks(const char* at) noexcept:
    cdef int depth = 0
    while at[0]:
        if at[0] == c"/" and at[1] == c"*":
            depth += 1
            at += 1
        elif depth and at[0] == c"*" and at[1] == c"/":
            depth -= 1
            at += 1
        elif not depth and at[0] == c"-" and at[1] == c"-":
            while at[1] and at[1] not in b"\r\n":
                at += 1
        elif not depth and at[0] not in b" \t\r\n\f\v":
            break
        at += 1
    return at


cdef const char* past_word(const char* at, bint dollars=True) noexcept:
    while starts_word(at[0]) or is_digit(at[0]) or (dollars and at[0] == c"$"):
        at += 1
    return at


cdef const char* past_quoted(const char* at, bint backslashes) noexcept:
    cdef char quote = at[0]
    at += 1
    while at[0]:
        if at[1] and ((at[0] == quote and at[1] == quote) or (backslashes and at[0] == c"\\")):
            at += 1
        elif at[0] == quote:
            return at + 1
        at += 1
    return at


cdef const char* continuation(const char* at) noexcept:
    """Where the string that ends at `at` continues, or NULL. In SQL a quote on a later line continues a string."""
    cdef bint on_later_line = False
    while at[0] in b" \t\r\n\f\v" or (at[0] == c"-" and at[1] == c"-"):
        on_later_line |= at[0] in b"\r\n"
        at += strcspn(at, "\r\n") if at[0] == c"-" else 1
    return at if on_later_line and at[0] == c"'" else NULL


cdef const char* past_literal(const char* at) except NULL:
    """The end of the string that starts here, or `at` if none does."""
    if at[0] == c"'":
        return past_quoted(at, False)
    if at[0] in b"eE" and at[1] == c"'":
        at = past_quoted(at + 1, True)
        while (continued := continuation(at)) != NULL:
            at = past_quoted(continued, True)
        return at
    if at[0] != c"$" or is_digit(at[1]):
        return at
    cdef const char* end = past_word(at + 1, False)
    if end[0] != c"$":
        return at
    cdef bytes tag = at[:end + 1 - at]
    cdef const char* closing = strstr(end + 1, tag)
    return closing + len(tag) if closing != NULL else end + strlen(end)


cdef bytes word_at(const char* at):
    return at[:past_word(at) - at].lower()


cdef const char* past_digits(const char* at) noexcept:
    return past_word(at) if is_digit(at[0]) else at


cdef const char* past_operator(const char* at) noexcept:
    """The server takes a + or - at the end for the next operator, unless this one has a sign that SQL's own lack."""
    cdef const char* end = at + 1
    while is_in_operator(end[0]) and past_blanks(end) == end:
        end += 1
    if strcspn(at, "~!@#%^&|`?") >= <size_t>(end - at):
        while end > at + 1 and end[-1] in b"+-":
            end -= 1
    return end
