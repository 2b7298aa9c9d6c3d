# The parameters of one statement, for one run or many, encoded before any of it is sent.
#
# A parameter's target is the type that the SQL wants for it. A value is encoded for its target if the target suits the
# value's kind. Otherwise it goes as its own type, and the server decides: in 5 / $1 the SQL wants an integer, but 2.0
# is sent as a float.

cdef enum:
    MAX_ROW_BYTES = 0x3F000000  # the server takes a message of just under 1 GB


@cython.final
cdef class Params(Encoder):
    def __dealloc__(self):
        PyMem_RawFree(self.index.data)

    cdef void start(self, Conversions conversions, bint ascii) noexcept:
        """Starts afresh, with no rows. `ascii` says whether the statement's own text is ASCII."""
        self.conversions = conversions
        self.ascii = ascii
        self.rows = self.out.size = self.index.size = self.depth = 0
        self.may_retype = False
        self.misfit = None

    cdef str placeholder(self, Py_ssize_t position):
        return f"${position + 1 if self.names is None else self.names[position]}"

    cdef bint add_row(self, row, tuple targets) except -1:
        """Encodes one row. `targets` has a Type or None for each value; without it, False if a value needs a target."""
        cdef Py_ssize_t position = 0, start = self.out.size
        self.width = len(row)
        try:
            for position in range(self.width):
                target = None if targets is None else targets[position]
                if not self.add(row[position], target, position, targets is not None):
                    return False
                if self.out.size - start > MAX_ROW_BYTES:
                    raise ValueError("a statement's parameters must together stay under 1 GB")
        except (TypeError, ValueError) as error:
            raise blame(error, f"parameter {self.placeholder(position)}") from None
        self.rows += 1
        return True

    cdef bint add(self, value, Type target, int position, bint has_targets) except -1:
        cdef int kind
        cdef Param param
        value = self.adapt(value, &kind)
        if not has_targets and needs_target(kind):
            return False
        param.offset = self.out.size
        param.oid = OIDS[kind]
        param.format = kind <= UUID_KIND
        param.length = -1
        if kind >= ARRAY:
            param.oid = self.add_container(value, kind, target, position, &param.format)
        elif target is not None and target.oid != param.oid and suits(kind, target) and fits(value, kind, target):
            param.oid, param.format = target.oid, 0
            self.write_for(value, kind, target)
        elif param.format:
            self.write_binary(value, kind)
        elif kind != NULL_KIND:
            self.write_text(value, kind)
        self.may_retype |= target is None and may_be_retyped(kind)
        if kind != NULL_KIND:
            param.length = self.out.size - param.offset
            put_byte(&self.out, 0)  # libpq measures a text value by its end
        put(&self.index, <const char*>&param, sizeof(Param))
        return True

    cdef unsigned int add_container(self, value, int kind, Type target, int position, int* format) except? 0:
        """Encodes a list, a mapping or a dataclass, and returns the OID that it is sent as."""
        cdef Family family = OTHER if target is None else target.family
        if kind == ARRAY and family == ARRAY_TYPE and not is_structured(target.element):
            if not self.conversions.codecs and put_binary_array(self, value, target):
                format[0] = 1
                return target.oid
            seen = put_array(self, value, None, target.element.delimiter)
            oid = array_type(seen, target)
            if target.element.family == STRING and seen & (1 << BYTES | 1 << MAPPING | 1 << RECORD):
                raise TypeError("the SQL wants an array of text there; convert its elements to str")
            if target.element.family == STRING and seen & 1 << NOT_A_NUMBER:
                raise ValueError(f"of one of its elements, {NAN_IS_NO_TEXT}")
            return oid
        if family in (JSON_TYPE, COMPOSITE) or (family == HSTORE and kind == MAPPING):
            self.write_for(value, kind, target)
            return target.oid
        if kind == ARRAY and family in (ARRAY_TYPE, MULTIRANGE):
            self.write_for(value, kind, target)
            return target.oid
        if target is not None and self.misfit is None:
            name = self.placeholder(position)
            self.misfit = f"parameter {name} is {described(kind)}, but the SQL wants another type there"
            self.misfit += f"; {mend_for(kind, name)}" if kind == ARRAY else ""
        if kind == ARRAY:
            seen = put_array(self, value, None, c",")
            if seen & 1 << UNTYPED and seen & 1 << NOT_A_NUMBER:  # beside a str it would go as text
                raise ValueError(f"of one of its elements, {NAN_IS_NO_TEXT}")
            return array_type(seen, None)
        put_json(self, value)
        return OIDS[kind]

    cdef int declare(self, list types, bint ascii) except -1:
        """A row of NULLs, for a statement that is only described."""
        cdef Param param = Param(0, -1, 0, 0)
        self.start(NO_CONVERSIONS, ascii)
        self.width, self.rows = len(types), 1
        for param.oid in types:
            put(&self.index, <const char*>&param, sizeof(Param))
        return 0

    cdef int refuse_as_text(self, value, int position, bint is_cast, bint is_stored) except -1:
        """Refuses a value that makes no sense as text, where the server would silently turn any type into text.

        `is_stored` says that the parameter is assigned or cast, and not only joined to other text.
        """
        cdef int kind
        value = self.adapt(value, &kind)
        if is_stored and is_nan(value, kind):
            raise DataException(f"parameter {self.placeholder(position)}: {NAN_IS_NO_TEXT}")
        if kind == BYTES or (kind == ARRAY and is_stored) or (kind > ARRAY and not is_cast):
            raise ProgrammingError(
                f"parameter {self.placeholder(position)} is {described(kind)}, but the SQL wants text there; "
                + mend_for(kind, self.placeholder(position))
                + ("" if is_cast else ". If it is meant as it is, cast it to its own type")
            )
        return 0

    cdef bytes kinds_of(self, rows):
        """A kind for each column, which is all that the server's inference depends on."""
        cdef int kind, position = 0, width = len(rows[0])
        cdef bytearray kinds = bytearray([NULL_KIND]) * width
        cdef char* found = kinds
        try:
            for row in rows:
                for position in range(width):
                    if not needs_target(found[position]):
                        self.adapt(row[position], &kind)
                        if found[position] == NULL_KIND or needs_target(kind):
                            found[position] = INT4 if kind == INT8 else kind
        except (TypeError, ValueError) as error:
            raise blame(error, f"parameter {self.placeholder(position)}") from None
        for position in range(width):
            if found[position] == NULL_KIND or found[position] == RANGE:
                found[position] = UNTYPED
        return bytes(kinds)

    cdef list encode_for_types(self, rows):
        """For each column, the own type of its first value that is not NULL; 0 if that has none."""
        cdef list types = [0] * len(rows[0])
        for position in range(len(types)):
            self.start(self.conversions, self.ascii)
            for row in rows:
                if (value := row[position]) is not None:
                    break
            try:
                self.add(value, None, position, True)
                types[position] = (<Param*>self.index.data).oid
            except (TypeError, ValueError):
                pass  # a target may give it a form; if not, encoding it again will raise
        return types

    cdef list encode_as_literals(self, row):
        """Each value as SQL, cast to its own type. A str has none, so the SQL around it says how it is read."""
        cdef int kind, position
        cdef list literals = []
        for position in range(len(row)):
            self.start(self.conversions, True)
            try:
                value = self.adapt(row[position], &kind)
                is_array = kind == ARRAY
                if is_array:
                    kind = element_kind(put_array(self, value, None, c","))
                elif kind != NULL_KIND:
                    self.write_text(value, kind)
            except (TypeError, ValueError) as error:
                raise blame(error, f"parameter {self.placeholder(position)}") from None
            text = self.out.data[:self.out.size].decode() if self.out.size else ""
            text = "NULL" if value is None else quote_literal(text)
            name = TYPE_NAMES.get(OIDS[kind])
            literals.append(text if name is None else f"({text}::pg_catalog.{name}{'[]' * is_array})")
        return literals


cdef object snapshot(value):
    """The value as it is now, for parameters that may be encoded after their owner has gone on."""
    if type(value) in (str, int, float) or value is None:
        return value
    if type(value) is list:
        return [snapshot(item) for item in <list>value]
    if type(value) is tuple:
        return tuple([snapshot(item) for item in <tuple>value])
    if type(value) is dict:
        return {key: snapshot(item) for key, item in (<dict>value).items()}
    if isinstance(value, (bytearray, memoryview)):
        return bytes(value)
    if isinstance(value, (KeysView, ValuesView, ItemsView)):
        return snapshot(list(value))
    is_mutable = isinstance(value, (list, tuple, dict, set, Json)) or is_numpy(value) or dataclasses.is_dataclass(value)
    return copy.deepcopy(value) if is_mutable else value
