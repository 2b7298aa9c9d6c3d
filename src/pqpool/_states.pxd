# A state is an enum with one writer, which checks each move against a table: {state: (the states that may follow)}.

cdef inline bytes moves_of(dict table):
    """The table as a byte for each state, with a bit for each state that may follow."""
    cdef bytearray moves = bytearray(len(table))
    for state, targets in table.items():
        for target in targets:
            moves[state] |= 1 << target
    return bytes(moves)


cdef inline int check_move(bytes moves, int state, int to) except -1:
    if not (<const unsigned char*>moves)[state] >> to & 1:
        raise RuntimeError(f"a bug in pqpool: state {to} cannot follow state {state}")
    return 0
