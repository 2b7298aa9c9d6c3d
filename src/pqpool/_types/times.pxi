# Dates and times. The text and the binary form are both reduced to the server's own counts of days and microseconds, so
# they cannot disagree. The text parsers are strict, so that no other DateStyle or IntervalStyle is misread as the one
# that they expect.


cdef int other_style() except -1:
    raise ValueError("it is not in DateStyle ISO or IntervalStyle postgres; was one of them changed?")


cdef int beyond_python() except -1:
    raise ValueError("it is outside Python's years, 1 to 9999")


cdef int64_t number(Reader* reader, int fewest, int most) except -1:
    cdef int64_t value = 0
    cdef int count = 0
    while count < most and at_digit(reader):
        value = value * 10 + (reader.at[0] - c"0")
        reader.at += 1
        count += 1
    return other_style() if count < fewest else value


cdef inline int64_t field(Reader* reader, const char* separator) except -1:
    return number(reader, 2, 2) if skip(reader, separator) else other_style()


cdef inline int read_sign(Reader* reader) noexcept:
    if skip(reader, "-"):
        return -1
    skip(reader, "+")
    return 1


cdef int64_t read_days(Reader* reader) except? -1:
    cdef int64_t year = number(reader, 4, 7), month = field(reader, "-"), day = field(reader, "-")
    if reader.end - reader.at >= 3 and memcmp(reader.end - 3, b" BC", 3) == 0:
        reader.end -= 3
        year = 1 - year
    # Allow a year more at each end, as the value may be back in range once it is converted to UTC.
    if not 0 <= year <= 10000:
        beyond_python()
    return day_number(year, month, day)


cdef int64_t read_past_hour(Reader* reader) except -1:
    cdef int64_t minute = field(reader, ":"), second = field(reader, ":"), micro = 0
    cdef const char* start = reader.at + 1
    if skip(reader, "."):
        micro = number(reader, 1, 6)
        for _ in range(6 - (reader.at - start)):
            micro *= 10
    return clock_micros(0, minute, second, micro)


cdef int64_t read_clock(Reader* reader) except -1:
    cdef int64_t hour = number(reader, 2, 2)
    return hour * 3600 * SECOND + read_past_hour(reader)


cdef int64_t read_offset(Reader* reader) except? -1:
    """Seconds east of UTC."""
    cdef int sign = read_sign(reader)
    cdef int64_t seconds = number(reader, 2, 2) * 3600
    if skip(reader, ":"):
        seconds += number(reader, 2, 2) * 60
    if skip(reader, ":"):
        seconds += number(reader, 2, 2)
    return sign * seconds


cdef object make_date(int64_t days):
    if not FIRST_DAY <= days <= LAST_DAY:
        if days == INT32_MAX or days == INT32_MIN:
            return ENDLESS_DATES[days > 0]
        beyond_python()
    cdef Civil civil = civil_date(days)
    return dt.date_new(civil.year, civil.month, civil.day)


cdef object make_datetime(int64_t micros, zone):
    cdef int64_t days = floor_days(micros)
    if not FIRST_DAY <= days <= LAST_DAY:
        if micros == INT64_MAX or micros == INT64_MIN:
            return (ENDLESS_NAIVE if zone is None else ENDLESS_AWARE)[micros > 0]
        beyond_python()
    cdef Civil civil = civil_date(days)
    micros -= days * DAY
    cdef int second = micros // SECOND
    return dt.datetime_new(
        civil.year, civil.month, civil.day,
        second // 3600, second // 60 % 60, second % 60, micros % SECOND, zone,
    )


cdef object make_time(int64_t micros, zone):
    if not 0 <= micros < DAY:
        raise ValueError("Python has no time 24:00:00")
    cdef int second = micros // SECOND
    return dt.time_new(second // 3600, second // 60 % 60, second % 60, micros % SECOND, zone)


cdef object text_date(Type self, const char* data, Py_ssize_t size):
    cdef Reader reader = Reader(data, data + size)
    cdef int64_t days = (
        INT32_MAX if skip(&reader, "infinity") else
        INT32_MIN if skip(&reader, "-infinity") else
        read_days(&reader)
    )
    expect_end(&reader)
    return make_date(days)


cdef object read_datetime(const char* data, Py_ssize_t size, zone):
    cdef Reader reader = Reader(data, data + size)
    cdef int64_t micros
    if skip(&reader, "infinity"):
        micros = INT64_MAX
    elif skip(&reader, "-infinity"):
        micros = INT64_MIN
    else:
        micros = read_days(&reader) * DAY
        skip(&reader, " ")
        micros += read_clock(&reader)
        if zone is not None:
            micros -= read_offset(&reader) * SECOND
    expect_end(&reader)
    return make_datetime(micros, zone)


cdef object text_timestamp(Type self, const char* data, Py_ssize_t size):
    return read_datetime(data, size, None)


cdef object text_timestamptz(Type self, const char* data, Py_ssize_t size):
    return read_datetime(data, size, UTC)


cdef object text_time(Type self, const char* data, Py_ssize_t size):
    cdef Reader reader = Reader(data, data + size)
    cdef int64_t micros = read_clock(&reader)
    zone = timezone(timedelta(seconds=read_offset(&reader))) if reader.at < reader.end else None
    expect_end(&reader)
    return make_time(micros, zone)


cdef object binary_date(Type self, const char* data, Py_ssize_t size):
    return make_date(<int32_t>whole(data, size, 4))


cdef object binary_timestamp(Type self, const char* data, Py_ssize_t size):
    return make_datetime(whole(data, size, 8), None)


cdef object binary_timestamptz(Type self, const char* data, Py_ssize_t size):
    return make_datetime(whole(data, size, 8), UTC)


cdef object binary_time(Type self, const char* data, Py_ssize_t size):
    return make_time(whole(data, size, 8), None)


cdef object binary_timetz(Type self, const char* data, Py_ssize_t size):
    west = <int32_t>whole(data + 8, size - 8, 4)
    return make_time(big_endian(data, 8), timezone(-timedelta(seconds=west)))


cdef inline int datetime_kind(value) except -1:
    zone = dt.datetime_tzinfo(value)
    return AWARE if zone is UTC or (zone is not None and value.utcoffset() is not None) else NAIVE


cdef inline int put_field(Buffer* out, char separator, int64_t value, int width) except -1:
    put_byte(out, separator)
    return put_number(out, value, width)


cdef int put_moment(Buffer* out, value, int kind) except -1:
    cdef int sign = infinity_sign(value)
    if sign:
        return put(out, "-infinity", 9) if sign < 0 else put(out, "infinity", 8)
    cdef int64_t micros = date_days(value) * DAY if kind == DATE else datetime_micros(value, kind == AWARE)
    cdef int64_t days = floor_days(micros)
    cdef Civil civil = civil_date(days)
    micros -= days * DAY
    put_number(out, civil.year or 1, 4)
    put_field(out, c"-", civil.month, 2)
    put_field(out, c"-", civil.day, 2)
    if kind != DATE:
        put_field(out, c" ", micros // SECOND // 3600, 2)
        put_field(out, c":", micros // SECOND // 60 % 60, 2)
        put_field(out, c":", micros // SECOND % 60, 2)
        put_field(out, c".", micros % SECOND, 6)
    if kind == AWARE:
        put_field(out, c"+", 0, 2)
    return 0 if civil.year else put(out, " BC", 3)


cdef int put_binary_moment(Buffer* out, value, int kind) except -1:
    cdef int sign = infinity_sign(value)
    cdef int64_t count
    if kind == DATE:
        count = date_days(value) if sign == 0 else INT32_MAX if sign > 0 else INT32_MIN
        return put_big_endian(out, count, 4)
    count = datetime_micros(value, kind == AWARE) if sign == 0 else INT64_MAX if sign > 0 else INT64_MIN
    return put_big_endian(out, count, 8)


cdef object plain_time_value(value):
    """The standard value that an instance of a subclass stands for. Its inherited fields may be mere placeholders."""
    if value != value:  # pandas.NaT
        return None
    if isinstance(value, Interval):
        return value
    if isinstance(value, timedelta):
        plain = dt.timedelta_new(
            dt.timedelta_days(value), dt.timedelta_seconds(value), dt.timedelta_microseconds(value)
        )
    elif isinstance(value, time):
        plain = time(value.hour, value.minute, value.second, value.microsecond, value.tzinfo, fold=value.fold)
    elif isinstance(value, datetime):
        clock = value.hour, value.minute, value.second, value.microsecond
        plain = datetime(value.year, value.month, value.day, *clock, value.tzinfo, fold=value.fold)
    else:
        plain = date(value.year, value.month, value.day)
    if value != plain or (isinstance(plain, (datetime, time)) and value.utcoffset() != plain.utcoffset()):
        raise ValueError(
            f"this {type(value).__qualname__} holds more than a {type(plain).__name__} can, such as nanoseconds;"
            " round it to microseconds, or send it as a str"
        )
    return plain
