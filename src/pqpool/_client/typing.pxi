# Asking the server which types a statement wants for its parameters. That costs round trips, so the pool keeps the
# answer.

cdef enum:
    MOST_DESCRIPTIONS = 1000  # for one statement
    MOST_DESCRIBED_BYTES = 16 * 1024 * 1024
    MOST_RETYPED_ALONE = 16
    TEXT_OID = 25
    # A type that fits no likely column or function, and its array
    TID_OID = 27
    TIDS_OID = 1010

# The SQLSTATEs of errors that other parameter types might avoid.
cdef frozenset TYPE_ERRORS = frozenset(("42725", "42804", "42846", "42883", "42P08", "42P18"))


@cython.final
cdef class Inference:
    """Finds a request's targets, by having the statement described with some of its parameters left untyped."""

    cdef Lease lease
    cdef Request request
    cdef Knowledge knowledge
    cdef Profile profile  # the one that all the descriptions so far were made under
    cdef list own_types, targets
    cdef int descriptions
    cdef str sqlstate  # of the latest description; None if it succeeded
    cdef bint uses_trials, has_met_error
    cdef double deadline
    cdef object loop

    def __cinit__(self, Lease lease, Request request, double deadline, loop):
        self.lease = lease
        self.request = request
        self.knowledge = lease.session.facts.knowledge
        self.uses_trials = request.statement.can_be_guarded and b";" not in request.statement.sql.rstrip(b"; \n")
        self.uses_trials &= request.usage.easy_kinds != request.kinds()  # if no error is expected, a Parse is cheaper
        self.deadline = deadline
        self.loop = loop

    async def run(self):
        """Finds the targets, and encodes the request. If the statement has an error, running it will report that."""
        cdef Request request = self.request
        cdef bint is_sound
        self.own_types = request.drop_encoding()
        self.profile = request.profile
        while True:
            self.targets = targets_by_cast(request)
            try:
                if request.retyping == WANTS_RETYPING:
                    is_sound = await self._retype(open_positions(request))
                else:
                    is_sound = await self._infer(open_positions(request))
                break
            except ProfileChanged:
                pass
        request.usage.easy_kinds = None if self.has_met_error or request.retyping else request.kinds()
        request.take_targets(tuple(self.targets), self.profile)
        if is_sound and self.profile is not None:
            self.knowledge.add_typing(request.usage, self.profile, request.kinds(), tuple(self.targets))

    async def _infer(self, list positions):
        """Infers the targets at these positions. False if the statement has an error that is not about types.

        If the server cannot infer them all together, this tries each half, so that one placeholder does not hide the
        targets of the rest.
        """
        cdef bytes kinds = self.request.kinds()
        cdef Statement statement = self.request.statement
        cdef Type target
        found = await self._describe(positions)
        if found is None:
            return False
        if found:
            for position, target in zip(positions, found):
                self.targets[position] = target
            for position, target in zip(positions, found):
                if target.family == STRING and may_not_be_spelt(statement, kinds[position]):
                    # As in md5($1), text may only be the overload that the server prefers.
                    await self._keep_text_if_spelt(position, not statement.uses_once(position))
        elif len(positions) > 1:
            if self.sqlstate == "42P18" and all([is_float(kinds[position]) for position in positions]):
                if await self._try_type(positions, TID_OID):  # as jsonb_build_object does, which wants no type
                    return True
            half = len(positions) // 2
            return await self._infer(positions[:half]) and await self._infer(positions[half:])
        elif self.sqlstate == "42P08" and (statement.assigns or statement.concatenates):
            await self._keep_text_if_spelt(positions[0], False)  # one use wants a type, and another none
        return True

    async def _keep_text_if_spelt(self, int position, bint if_in_doubt):
        """Keeps text as the parameter's target only if the server would turn a value of any type into text there.

        An assignment does that. So does || if its other side is text, which shows in its refusing an array.
        """
        is_spelt = await self._try_type([position], TID_OID)
        if not is_spelt:
            is_spelt = if_in_doubt
        elif not self.request.statement.assigns:
            is_spelt = not await self._try_type([position], TIDS_OID) and self.sqlstate == "42883"
        self.targets[position] = BUILT_IN.get(TEXT_OID) if is_spelt else None

    async def _try_type(self, list positions, unsigned int oid):
        await self._describe(positions, oid)
        return self.sqlstate is None

    async def _retype(self, list wanted):
        """Finds targets after the server has refused a number's or boolean's type. It retypes as few as it can."""
        cdef bytes kinds = self.request.kinds()
        cdef list loose = [position for position, kind in enumerate(kinds) if may_be_retyped(kind)]
        choices = [[position] for position in loose if len(loose) <= MOST_RETYPED_ALONE]
        for chosen in choices + [loose] * (len(loose) > 1):
            found = await self._describe(wanted + chosen)
            if found is None:
                return False
            if found and any([suits(kinds[position], target) for position, target in zip(chosen, found[len(wanted):])]):
                for position, target in zip(wanted + chosen, found):
                    self.targets[position] = target
                return True
        if wanted:
            await self._infer(wanted)
        return False

    async def _describe(self, list positions, unsigned int oid=0):
        """Describes the statement with the type `oid` at `positions`, where 0 has the server infer the types.

        Returns the inferred types; an empty list if there are none; or None if the statement has an error that is not
        about types.
        """
        cdef Request request = self.request
        cdef Session session = self.lease.session
        cdef list types = [
            own if target is None or (<Type>target).family == STRING else target.oid
            for own, target in zip(self.own_types, self.targets)
        ]
        for position in positions:
            types[position] = oid
        self.descriptions += 1
        if self.descriptions > min(MOST_DESCRIPTIONS, max(64, MOST_DESCRIBED_BYTES // len(request.statement.sql))):
            raise ProgrammingError("the types of so many parameters cannot be inferred; cast them, as in $1::jsonb")
        cdef Question question = None
        # The targets are kept with the statement's profile, so that is made now if it can be.
        if self.profile is None and request.caching <= TYPES_ONLY and self.descriptions == 1:
            if (question := self.knowledge.take_question(request.usage, True)) is None:
                self.profile = self.knowledge.judge_for_typing(request.usage)
        block = trial(request.statement.sql.decode(), types) if self.uses_trials else None
        cdef Request description = description_of(request.statement, types, block, request.usage, self.profile)
        description.ask(question)
        await perform(self.lease, [description], self.deadline, self.loop)
        if description.caching == REFUSED:
            self.profile = None
            raise ProfileChanged
        self.sqlstate, inferred = outcome_of(description)
        if self.sqlstate is not None:
            self.has_met_error = True
            if description.trial and self.sqlstate not in TYPE_ERRORS:  # which may be the fault of the trial alone
                self.uses_trials = False
                return await self._describe(positions, oid)
            return [] if self.sqlstate in TYPE_ERRORS else None
        if question is not None:
            self.knowledge.adopt(request.usage, question)
            self.profile = self.knowledge.judge_for_typing(request.usage)
        if oid:
            return []
        oids = [inferred[position] for position in positions]
        known = session.types if self.profile is None or self.profile.types is None else self.profile.types
        found = [known.get(oid) for oid in oids]
        if None not in found:
            return found
        found = await fetch_types(self.lease, oids, self.deadline, self.loop)
        if self.profile is not None and any([target.can_change for target in found]):  # its guard would miss a change
            self.knowledge.want_types(request.usage, oids)
            self.profile = None
        return found


cdef tuple outcome_of(Request description):
    """Returns (SQLSTATE, None) if the description failed, and else (None, the parameters' types)."""
    cdef Execution execution = description.execution
    if description.failed():
        if execution.was_interrupted() or execution.was_refused_settings():
            description.raise_error()
        return execution.sqlstate(), None
    if description.trial is None:
        return None, execution.param_types
    said = execution.read(FIRST_VALUE, None)
    return (said[1:], None) if said.startswith("!") else (None, [int(oid) for oid in said.split(",")])


cdef bint may_not_be_spelt(Statement statement, int kind) noexcept:
    """Whether a value of this kind would be refused for a text target, so that the target is worth confirming."""
    if statement.assigns:
        return is_bytes(kind) or is_float(kind)
    return statement.concatenates and not is_float(kind) and not is_list(kind)


class ProfileChanged(Exception):
    """What has been inferred so far may no longer hold."""


async def ask(Lease lease, list names, double deadline, loop):
    """Asks the catalog, in a round trip of its own."""
    cdef Question question = Question(lease.session.facts.knowledge.catalog, names)
    cdef Request request = own_request("", question)
    await perform(lease, [request], deadline, loop)
    request.raise_error()
    return question


async def ask_planner(Lease lease, PlanQuestion question, double deadline, loop):
    """Asks the planner, in a round trip of its own. Returns the answer; None if there is none."""
    cdef Request request = own_request("", None, question)
    await perform(lease, [request], deadline, loop)
    request.raise_error()
    return request.execution.catalog_answer


async def look_up_types(Lease lease, oids, double deadline, loop):
    """Asks the catalog about these OIDs, and returns a `Types` that has them as they are now."""
    question = await ask(lease, [Name("oid", None, str(oid)) for oid in set(oids)], deadline, loop)
    return learn_types(lease.session, question)


async def fetch_types(Lease lease, list oids, double deadline, loop):
    cdef Types types = lease.session.types
    if any([types.get(oid) is None for oid in oids]):
        types = await look_up_types(lease, oids, deadline, loop)
    return [types.find(oid) for oid in oids]


async def copy_encoder(Lease face, str insert, list columns, timeout):
    """An encoder for the rows of a COPY, which stores what the INSERT of those columns would."""
    cdef Lease lease = face.actual()
    cdef double duration = lease.duration_of(timeout), deadline
    cdef Request description = description_of(statement_for(insert), [0] * len(columns))
    loop = face.enter()
    try:
        deadline = await take_over(lease, None, duration, loop)
        await perform(lease, [description], deadline, loop)
        description.raise_error()
        targets = await fetch_types(lease, list(description.execution.param_types), deadline, loop)
        in_utc = lease.session.wire.parameter("TimeZone").removeprefix("Etc/") in ("UTC", "GMT")
    finally:
        lease.leave()
    return CopyEncoder(columns, targets, lease.conversions, in_utc)
