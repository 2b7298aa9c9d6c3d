# Work that must not hold up its caller gets a short-lived thread.

def spawn(function, *args):
    """Runs `function` on a daemon thread, or in the calling thread if the interpreter will start no more."""
    if not in_main_thread():
        return _start_thread(function, args)
    try:  # making and freeing a Thread runs Python code, where a signal handler's exception could be swallowed
        _thread.start_new_thread(_start_thread, (function, args))
    except RuntimeError:
        function(*args)


def _start_thread(function, args):
    thread = threading.Thread(target=function, args=args, name="pqpool-worker", daemon=True)
    try:
        thread.start()
    except RuntimeError:
        function(*args)


async def offload(function, tuple args, double deadline, loop):
    """Runs a blocking call on a thread, and returns its value.

    At the deadline it raises TimeoutError, and leaves the thread to finish alone.
    """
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


def call_either(function):
    """Calls a function, ordinary or async, and returns its value. The calling thread must have no running loop."""
    answer = function()
    return asyncio.run(answer) if asyncio.iscoroutine(answer) else answer
