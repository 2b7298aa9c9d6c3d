# The half of a wire that queues commands and writes them. An exchange is `open`ed, given commands, and `seal`ed.

cdef object ADDS_LINES = re.compile(rb"header|binary|json", re.IGNORECASE).search  # these add lines to a COPY's output


cdef class Sender(Channel):
    def __dealloc__(self):
        if self.forks == io.forks:
            pq.PQfinish(self.conn)
        PyMem_RawFree(self.arrays.data)

    cdef int descriptor(self) noexcept nogil:
        return pq.PQsocket(self.conn)

    cdef void forget_socket(self) noexcept:
        self.conn = NULL  # PQfinish would end the parent's session

    cdef int open(self, Exchange exchange) except -1:
        if not self.queue_sync():
            self.lose()
        if self.tail is None:
            self.head = exchange
            self.opened_at = now()
        else:
            self.tail.next = exchange
        self.tail = exchange
        self.calls += exchange.is_call
        return 0

    cdef void drop_head(self) noexcept:
        cdef Exchange head = self.head
        self.head, head.next = head.next, None
        if self.head is None:
            self.tail = None

    cdef int queued(self, int accepted, Py_ssize_t size) except -1:
        self.unsent += size
        self.carried_huge |= size > HUGE
        return 0 if accepted else self.lose()

    cdef int note_run(self, Role role, Probe probe, Verb verb, bint gives_rows) except -1:
        return self.tail.add(role, probe, RUN_FOR_ROWS if gives_rows or probe != NO_PROBE else RUN, verb)

    cdef bint load(self, Params params, Py_ssize_t row) except -1:
        """Loads one row of parameters for the `queue_loaded_*` methods. True if their types differ from the last's."""
        cdef int i, count = params.width
        cdef Param* found = <Param*>params.index.data + row * count
        cdef Py_ssize_t below, size = 8 * count
        cdef bint retyped = row == 0
        if row == 0:
            self.loaded, self.width = <void*>params, count
            self.arrays.size = 0
            self.values = <const char**>extend(&self.arrays, count * (sizeof(char*) + 3 * sizeof(int)))
            self.types = <Oid*>(self.values + count)
            self.lengths = <int*>(self.types + count)
            self.formats = self.lengths + count
        for i in range(count):
            self.values[i] = params.out.data + found[i].offset if found[i].length >= 0 else NULL
            self.lengths[i] = found[i].length
            self.formats[i] = found[i].format
            size += found[i].length
            # In a batch, a NULL takes the type of the value above it, or else of the first below.
            if row == 0:
                below = 0
                while found[below * count + i].length < 0 and below + 1 < params.rows:
                    below += 1
                self.types[i] = found[below * count + i].oid
            elif found[i].length >= 0 and self.types[i] != found[i].oid:
                self.types[i] = found[i].oid
                retyped = True
        self.unsent += size
        self.carried_huge |= size > HUGE
        return retyped

    cdef bytes loaded_types(self):
        return PyBytes_FromStringAndSize(<const char*>self.types, self.width * sizeof(Oid))

    # Our own statements run under their prepared `name`, or unnamed if that is None. Either way, their `sql` says what
    # answer to expect.

    cdef int queue_sql(self, bytes sql, Role role, Probe probe=NO_PROBE) except -1:
        return self.queue_own(None, sql, role, probe)

    cdef int queue_own(self, bytes name, bytes sql, Role role, Probe probe=NO_PROBE) except -1:
        self.note_run(role, probe, verb_of(sql), False)
        if name is None:
            return self.queued(pq.PQsendQueryParams(self.conn, sql, 0, NULL, NULL, NULL, NULL, 0), len(sql))
        return self.queued(pq.PQsendQueryPrepared(self.conn, name, 0, NULL, NULL, NULL, 0), 32)

    cdef int queue_loaded_own(self, bytes name, bytes sql, Role role, Probe probe=NO_PROBE) except -1:
        self.note_run(role, probe, verb_of(sql), False)
        if name is not None:
            sent = pq.PQsendQueryPrepared(self.conn, name, self.width, self.values, self.lengths, self.formats, 0)
            return self.queued(sent, 32)
        sent = pq.PQsendQueryParams(self.conn, sql, self.width, self.types, self.values, self.lengths, self.formats, 0)
        return self.queued(sent, len(sql))

    cdef int queue_with_value(self, bytes name, bytes sql, const char* value, Role role, Probe probe) except -1:
        """Queues one of our statements with a single parameter, in text format."""
        self.note_run(role, probe, verb_of(sql), False)
        if name is None:
            return self.queued(pq.PQsendQueryParams(self.conn, sql, 1, NULL, &value, NULL, NULL, 0), len(sql))
        return self.queued(pq.PQsendQueryPrepared(self.conn, name, 1, &value, NULL, NULL, 0), 64)

    cdef int queue_statement(self, bytes name, Statement statement, bint binary) except -1:
        """Queues a run of the caller's statement, which has been parsed under `name`, with the loaded parameters."""
        self.note_run(MAIN, NO_PROBE, statement.verb, statement.gives_rows)
        sent = pq.PQsendQueryPrepared(self.conn, name, self.width, self.values, self.lengths, self.formats, binary)
        return self.queued(sent, 32)

    cdef int queue_parse(self, bytes name, bytes sql, Role role) except -1:
        return self.queue_typed_parse(name, sql, b"", role)

    cdef int queue_loaded_parse(self, bytes name, bytes sql, Role role) except -1:
        return self.queue_typed_parse(name, sql, self.loaded_types(), role)

    cdef int queue_typed_parse(self, bytes name, bytes sql, bytes types, Role role) except -1:
        if name:
            self.queue_spacer(role)
        self.tail.add(role, NO_PROBE, PREPARE, NO_VERB)
        sent = pq.PQsendPrepare(self.conn, name, sql, len(types) // sizeof(Oid), <const Oid*><const char*>types)
        return self.queued(sent, len(sql))

    cdef int queue_describe(self, bytes name, Role role) except -1:
        self.tail.add(role, NO_PROBE, DESCRIPTION, NO_VERB)
        return self.queued(pq.PQsendDescribePrepared(self.conn, name), 32)

    cdef int queue_close(self, bytes name) except -1:
        self.queue_spacer(OPTIONAL)
        self.tail.add(OPTIONAL, NO_PROBE, PREPARE if pq.PQ_CLOSES_STATEMENTS else RUN, verb_of("deallocate"))
        return self.queued(pq.pq_queue_close(self.conn, name), 32)

    cdef int queue_spacer(self, Role role) except -1:
        """Queues an empty Parse in front of a command that PgBouncer may answer by itself: a Close or a named Parse.

        PgBouncer 1.24 inserts its own answer once it has begun to pass on the server's answer to the previous command.
        Its answer is lost if the server's is not passed on, as after an eviction, and lands inside the server's if that
        is long. The Parse of an empty, unnamed statement always reaches the server, and its answer is a bare header.
        """
        return self.queue_parse(b"", b"", role) if self.spaces_names else 0

    cdef int seal(self) except -1:
        self.tail.move(EXCHANGE_SENT)
        self.owes_sync = self.tail.mode != SCRIPT  # before libpq 17 a Sync writes, so queue it once the GIL is released
        return 0

    cdef int seal_without_sync(self) except -1:
        """Ends an exchange that shares the Sync of the next one. It is done only when that one is."""
        self.tail.shares_sync = True
        return self.tail.move(EXCHANGE_SENT)

    cdef void write_with_next(self) noexcept:
        """Makes the last exchange's Sync reach the peer in one packet with the exchange that is opened next."""
        if pq.PQ_SYNC_WRITES:
            self.cork()

    cdef void take_back_sync(self) noexcept:
        """Makes the last exchange share the Sync of the next one, if its own Sync has not been queued yet."""
        if self.owes_sync:
            self.owes_sync = False
            self.tail.shares_sync = True

    cdef int send_script(self, Exchange exchange, list in_front, Statement script, tuple behind) except -1:
        """Sends a script as one simple query, with our statements `in_front` and `behind`. No answer may be due."""
        cdef bytes prefix = b"".join([command + b"\n;" for command in in_front])
        cdef Py_ssize_t start = 0
        cdef Verb verb
        exchange.own_text = prefix
        if len(behind) > <int>(sizeof(exchange.held_back) // sizeof(PGresult*)):
            raise AssertionError("too many statements behind a script")
        exchange.own_tail = len(behind)
        exchange.is_copy_exact = script.copies is not None and not ADDS_LINES(script.sql)
        self.open(exchange)
        for command in in_front:
            exchange.add(CLEANING, NO_PROBE, RUN, verb_of(command))
        if script.params < 0 or not script.ends:
            exchange.add(MAIN, NO_PROBE, RUN_UNCOUNTED, UNLISTED)
        else:
            for end in script.ends:
                verb = verb_of(<const char*>script.sql + start)
                exchange.add(MAIN, NO_PROBE, RUN_COPY if script.copies and not script.is_script else RUN, verb)
                start = end
            for command in behind:
                exchange.add(MAIN, NO_PROBE, RUN, verb_of(command))
        sql = b"\n;".join([prefix + script.sql, *behind])
        pq.PQexitPipelineMode(self.conn)
        self.queued(pq.PQsendQuery(self.conn, sql), len(sql))
        return self.seal()

    cdef int put_copy_data(self, const char* data, int size) except -1:
        self.unsent += size
        return 0 if pq.PQputCopyData(self.conn, data, size) == 1 else self.lose()

    cdef int end_copy(self, Exchange exchange, bytes failure) except -1:
        """Ends the data of a COPY. Given a `failure` message, the server stores nothing."""
        if pq.PQputCopyEnd(self.conn, <const char*>NULL if failure is None else <const char*>failure) != 1:
            return self.lose()
        return exchange.move(EXCHANGE_ANSWERING)

    cdef bint queue_sync(self) noexcept nogil:
        cdef bint owed = self.owes_sync
        self.owes_sync = False
        return not owed or pq.pq_queue_sync(self.conn)

    cdef bint write(self) noexcept nogil:
        cdef int state = pq.PQflush(self.conn) if self.queue_sync() else -1
        self.note_written(self.unsent, state == 1)
        self.unsent = 0
        return state >= 0

    cdef int flush(self) except -1:
        return 0 if self.write() else self.lose()


cdef bint can_close_statements() noexcept:
    """Whether libpq has the protocol's Close, which a pooler understands. If not, `queue_close` sends DEALLOCATE."""
    return pq.PQ_CLOSES_STATEMENTS
