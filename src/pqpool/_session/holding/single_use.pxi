# A session whose login trigger may have set up state that no reset could bring back.

@cython.final
cdef class SingleUseSession(Session):
    """It is never reset. It serves plain statements for as long as it lives, and ends with its first other borrow."""

    cdef bint was_dirty

    cdef int open(self, double deadline) except -1:
        self.facts.note_reset_works()
        return 0

    cdef int move(self, SessionState to) except -1:
        self.was_dirty |= to == SESSION_DIRTY
        return Session.move(self, to)

    cdef str retirement(self):
        return "login_trigger" if self.was_dirty else Session.retirement(self)
