# C types for _policy.py.

cimport cython

cdef object SPARE, IDLE, LENT, CHECKING, DRAINING, CLOSING, GONE


@cython.final
cdef class Slot:
    cdef readonly object session, state, reason
    cdef readonly double since, checked_at, expires_at, waited
    cdef readonly unsigned long thread
    cdef readonly bint old, expired


@cython.final
cdef class Waiter:
    cdef readonly object signal
    cdef readonly unsigned long thread
    cdef readonly double since
    cdef readonly bint is_patient
    cdef readonly Slot slot


@cython.final
cdef class Attempt:
    cdef readonly double started
    cdef public double dialling_since
    cdef public bint abandoned


@cython.final
cdef class Policy:
    cdef readonly Py_ssize_t size, min_size, lent, draining, old, connects, connect_failures
    cdef readonly double max_waiting, max_lifetime, idle_check, max_idle, backoff, retry_at, overloaded_until
    cdef readonly double misses, patience
    cdef readonly object random, waiters, last_failure
    cdef readonly set serving
    cdef readonly list idle, spares, closing, attempts
    cdef public list effects
    cdef readonly dict discards
    cdef public bint closed

    cpdef Slot take(self, unsigned long thread, double now)
    cpdef bint enqueue(self, Waiter waiter, bint first, double now) except -1
    cpdef Slot withdraw(self, Waiter waiter, double now)
    cpdef bint excuse(self, Waiter waiter) except -1
    cpdef bint has_room(self) except -1
    cpdef bint may_share(self, Slot slot) except -1
    cpdef give_back(self, Slot slot, double now)
    cpdef note_answer(self, Slot slot, double moment)
    cpdef note_check(self, Slot slot, double now)
    cpdef bint needs_check(self, Slot slot, double now) noexcept
    cpdef drain(self, Slot slot, double now)
    cpdef bint is_overloaded(self, double now) noexcept
    cdef _note_giving_up(self, double waited, double now)
    cdef _note_serving(self)
    cdef double _longest_wait(self, double now) except? -1
    cpdef bint is_busy(self) except -1
    cpdef detach(self, Slot slot, double now)
    cpdef checked(self, Slot slot, double now)
    cdef _lend(self, Slot slot, unsigned long thread, double now)
    cdef _start_check(self, Slot slot)
    cdef _retire(self, Slot slot, reason, bint running, double now)
    cdef _move(self, Slot slot, state)

    @cython.locals(slot=Slot)
    cpdef tick(self, double now)

    @cython.locals(slot=Slot)
    cpdef recheck_all(self)

    @cython.locals(slot=Slot)
    cpdef expire(self, double now)

    @cython.locals(waiter=Waiter)
    cdef _offer(self, Slot slot, Py_ssize_t position, double now)

    @cython.locals(spare=Slot, slot=Slot)
    cdef _seat_spares(self, Py_ssize_t wanted, double now)

    @cython.locals(attempt=Attempt)
    cdef _abandon_attempts(self, double started_by)
