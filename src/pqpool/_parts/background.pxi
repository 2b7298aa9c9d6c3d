# Work that must not hold up its caller gets a short-lived thread.

cdef double EXIT_GRACE = 1.0
cdef bint exiting = False
cdef set dialling = set()  # wires inside libpq's connect, where OpenSSL must not be torn down under them
cdef set unstopped = set()  # wires whose abandoned statement has yet to be cancelled


def spawn(function, *args):
    """Runs `function` on a daemon thread; or here, if the interpreter will start no more."""
    thread = threading.Thread(target=function, args=args, name="pqpool-worker", daemon=True)
    try:
        thread.start()
    except RuntimeError:
        function(*args)


async def offload(function, tuple args, double deadline, loop):
    """The value of a blocking call. Past the deadline it raises TimeoutError, and leaves the call to end alone."""
    cdef Signal finished = Signal(loop)
    outcome = []
    spawn(contextvars.copy_context().run, _call_and_report, function, args, outcome, finished)
    await finished.wait(deadline)
    if not outcome:
        raise TimeoutError
    failed, value = outcome.pop()
    if failed:
        raise value
    return value


def _call_and_report(function, args, list outcome, Signal finished):
    try:
        outcome.append((False, function(*args)))
    except BaseException as error:
        outcome.append((True, error))
    finished.set()


@atexit.register
def _before_exit():
    """Gives the cancel that Ctrl-C has just caused a moment to go out."""
    global exiting
    cdef double deadline = now() + EXIT_GRACE
    exiting = True
    while (dialling or unstopped) and now() < deadline:
        _time.sleep(0.005)
    exiting = False  # a later exit handler may still want a connection
