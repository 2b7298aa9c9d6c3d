# Intervals.

cdef int64_t MOST_HOURS = INT64_MAX // (3600 * SECOND)
cdef int64_t LONGEST_TIMEDELTA = 999_999_999  # days


cdef object make_interval(int64_t months, int64_t days, int64_t micros):
    cdef int64_t all_days = days + micros // DAY, within_day = micros % DAY
    if max(abs(all_days), abs(all_days + months * 365 // 12)) > LONGEST_TIMEDELTA:
        raise ValueError("it is too long for a timedelta")
    rest = dt.timedelta_new(all_days, within_day // SECOND, within_day % SECOND)
    # A plain timedelta is written as whole days and less than a day, both of one sign.
    if months or all_days != days or (days < 0 < micros) or (micros < 0 < days):
        return Interval(months, rest, days)
    return rest


cdef object text_interval(Type self, const char* data, Py_ssize_t size):
    cdef Reader reader = Reader(data, data + size)
    cdef int64_t months = 0, days = 0, micros = 0, count
    cdef int sign
    for _ in range(4):
        sign = read_sign(&reader)
        count = sign * number(&reader, 1, 10)
        if skip(&reader, " year"):
            months += 12 * count
        elif skip(&reader, " mon"):
            months += count
        elif skip(&reader, " day"):
            days += count
        else:
            if abs(count) > MOST_HOURS:
                malformed()
            micros = <int64_t>(<uint64_t>(count * 3600 * SECOND) + <uint64_t>(sign * read_past_hour(&reader)))
            break
        skip(&reader, "s")
        if not skip(&reader, " "):
            break
    expect_end(&reader)
    return make_interval(months, days, micros)


cdef object binary_interval(Type self, const char* data, Py_ssize_t size):
    cdef int32_t months = whole(data + 12, size - 12, 4)
    return make_interval(months, <int32_t>big_endian(data + 8, 4), big_endian(data, 8))


cdef str interval_text(value):
    if isinstance(value, Interval):
        months, days, value = value.months, value.calendar_days, value.rest
    else:
        months, days = 0, whole_days(value)
    micros = ((value.days - days) * 86400 + value.seconds) * 1000000 + value.microseconds
    seconds, fraction = divmod(abs(micros), 1000000)
    clock = f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}.{fraction:06}"
    return f"{months:+} mons {days:+} days {'-' if micros < 0 else '+'}{clock}"
