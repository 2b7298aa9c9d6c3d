# The server counts days and microseconds from 2000-01-01, in the proleptic Gregorian calendar.

cdef extern from *:
    const int64_t SECOND "1000000LL"
    const int64_t DAY "86400000000LL"

cdef enum:
    FIRST_DAY = -730119  # 0001-01-01
    LAST_DAY = 2921939  # 9999-12-31
    # The arithmetic runs on years that start in March, from the year -400, so that nothing is negative.
    DAYS_BEFORE_2000 = 876522

cdef struct Civil:
    int year
    int month
    int day

cdef object UTC = timezone.utc
# (-infinity, infinity). These very objects are written back as infinite; equal ones are real dates.
cdef tuple ENDLESS_DATES = (date(1, 1, 1), date(9999, 12, 31))
cdef tuple ENDLESS_NAIVE = (datetime.min.replace(), datetime.max.replace())
cdef tuple ENDLESS_AWARE = (datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC))


cdef inline int64_t day_number(int64_t year, int64_t month, int64_t day) noexcept:
    year += 400 - (month < 3)
    month = (month + 9) % 12
    return (
        year * 365 + year // 4 - year // 100 + year // 400 + (153 * month + 2) // 5 + day - 1
        - DAYS_BEFORE_2000
    )


cdef inline Civil civil_date(int64_t number) noexcept:
    cdef unsigned int quarters = 4 * (number + DAYS_BEFORE_2000) + 3
    cdef unsigned int century = quarters // 146097
    quarters = quarters % 146097 | 3
    cdef unsigned int day = quarters % 1461 // 4
    cdef unsigned int month = (5 * day + 2) // 153
    return Civil(
        <int>(100 * century + quarters // 1461) - 400 + (month >= 10),
        (month + 2) % 12 + 1,
        day - (153 * month + 2) // 5 + 1,
    )


cdef inline int64_t floor_days(int64_t micros) noexcept:
    return micros // DAY - (micros % DAY < 0)


cdef inline int64_t clock_micros(int64_t hour, int64_t minute, int64_t second, int64_t micro) noexcept:
    return (hour * 3600 + minute * 60 + second) * SECOND + micro


cdef inline int64_t offset_micros(offset) noexcept:
    return dt.timedelta_days(offset) * DAY + clock_micros(
        0, 0, dt.timedelta_seconds(offset), dt.timedelta_microseconds(offset)
    )


cdef int infinity_sign(value) noexcept:
    if value is ENDLESS_AWARE[1] or value is ENDLESS_NAIVE[1] or value is ENDLESS_DATES[1]:
        return 1
    return -<int>(value is ENDLESS_AWARE[0] or value is ENDLESS_NAIVE[0] or value is ENDLESS_DATES[0])


cdef inline int64_t date_days(value) noexcept:
    return day_number(dt.date_year(value), dt.date_month(value), dt.date_day(value))


cdef int64_t datetime_micros(value, bint aware) except? -1:
    cdef int64_t micros = date_days(value) * DAY + clock_micros(
        dt.datetime_hour(value), dt.datetime_minute(value), dt.datetime_second(value),
        dt.datetime_microsecond(value),
    )
    if aware and dt.datetime_tzinfo(value) is not UTC:
        micros -= offset_micros(<dt.timedelta?>value.utcoffset())
    return micros
