# Giving a request's parameters their targets: the types that the SQL wants for them.

cdef bint consult(Knowledge knowledge, Request request, str search_path) except -1:
    """Gives the request what the pool knows of its statement. False if the server must be asked for its targets."""
    cdef tuple targets
    cdef bint is_new_use = request.usage is None
    if request.shape == SIMPLE or not request.wants_rows():
        return True
    if is_new_use:
        request.usage = knowledge.note_use(request.statement, search_path)
    if request.typing >= BY_SERVER or (request.profile is not None and request.is_encoded):
        return True
    request.profile = knowledge.profile_of(request.usage, is_new_use) if request.caching <= TYPES_ONLY else None
    if request.is_encoded and (request.profile is None or not request.profile.typings):
        return True
    kinds = request.kinds()
    targets = None if request.profile is None else request.profile.typings.get(kinds)
    if targets is not None:
        try:
            request.encode(targets)
            request.typing = BY_PROFILE
        except DatabaseError:  # no guard has checked these targets yet, so they may be stale
            request.encode(None)
    if not request.is_encoded and not open_positions(request):
        request.encode(tuple(targets_by_cast(request)))
    return request.is_encoded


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


cdef Request description_of(Statement statement, list types):
    """A request to describe the statement with these types for its parameters; 0 has the server infer one."""
    cdef Request description = Request.__new__(Request)
    description.statement = statement
    description.shape, description.caching = DESCRIBE, UNCACHED
    description.params = Params.__new__(Params)
    description.params.declare(types, statement.ascii)
    description.is_encoded = True
    return description
