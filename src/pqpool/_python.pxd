# See _python.h.

cdef extern from "_python.h":
    ctypedef struct Guard:
        pass
    void guard_enter(Guard* guard)
    void guard_leave(Guard* guard)
    object run_to_end(object coroutine)
    object call_with_items(object function, list values, tuple keywords)
    object tuple_of_type(object cls, list values)
    void PyObject_GC_UnTrack(void* instance)
