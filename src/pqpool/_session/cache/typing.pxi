# What a statement's text shows of its parameters' targets: the types that the SQL wants for them.

cdef list targets_by_cast(Request request):
    """Where every use of a placeholder is cast to one built-in type, that is its target."""
    cdef list targets = [None] * len(request.kinds())
    for position, kind in enumerate(request.kinds()):
        if needs_target(kind) and (oid := request.statement.casts.get(position, 0)) > 0:
            targets[position] = BUILT_IN.get(oid)
    return targets


cdef list open_positions(Request request):
    """The positions of the parameters that need a target which only the server can tell."""
    cdef Statement statement = request.statement
    cdef list positions = []
    for position, kind in enumerate(request.kinds()):
        cast = statement.casts.get(position, 0)
        # Bytes go as bytea whatever the target, and only a cast, an assignment or || could turn that into text.
        may_be_spelt = cast or statement.assigns or statement.concatenates
        if needs_target(kind) and cast <= 0 and (may_be_spelt or not is_bytes(kind)):
            positions.append(position)
    return positions
