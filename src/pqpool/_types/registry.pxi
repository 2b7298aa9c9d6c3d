# What is known of each type: how it is read, and what it is made of.

@cython.final
cdef class Type:
    pass


cdef Type new_type(unsigned int oid, Family family, Decode text, Decode binary=NULL, function=None):
    cdef Type made = Type.__new__(Type)
    made.oid = made.base = oid
    made.family = family
    made.text = text
    made.binary = binary
    made.function = function
    made.delimiter = c","
    made.has_floats = text == text_float
    return made


cdef Type holding(unsigned int oid, Family family, Type element):
    cdef Type made = new_type(oid, family, text_array)
    if family != ARRAY_TYPE:
        made.text = text_range if family == RANGE_TYPE else text_multirange
    elif element.binary != NULL:
        made.binary = binary_array
    made.element = element
    made.has_floats = element.has_floats
    made.can_change = element.can_change
    return made


cdef Type variant(Type original, unsigned int oid, function=None):
    """A copy of a type under another OID, as for a domain; or one that `function` reads from its text."""
    cdef Type made = new_type(oid, original.family, original.text, original.binary, original.function)
    made.base, made.element, made.delimiter = original.base, original.element, original.delimiter
    made.names, made.fields = original.names, original.fields
    made.has_floats, made.can_change = original.has_floats, original.can_change
    if function is not None:
        made.text, made.function = text_by_function, function
        made.binary = original.binary if original.family == JSON_TYPE else NULL
        made.has_floats = False
    return made


cdef Types built_in_types():
    cdef Types types = Types.__new__(Types)
    cdef Type element
    known = types.known
    for array_oid, element in [
        (1000, new_type(16, OTHER, text_bool, binary_bool)),
        (1001, new_type(17, BYTEA, text_bytea, binary_bytea)),
        (1002, new_type(18, STRING, any_str)),  # "char"
        (1003, new_type(19, STRING, any_str, any_str)),  # name
        (1016, new_type(20, INTEGER, text_int, binary_int8)),
        (1005, new_type(21, INTEGER, text_int, binary_int2)),
        (1007, new_type(23, INTEGER, text_int, binary_int4)),
        (1009, new_type(25, STRING, any_str, any_str)),
        (1028, new_type(26, INTEGER, text_int, binary_oid)),
        (199, new_type(114, JSON_TYPE, text_by_function, text_by_function, parse_json)),
        (651, new_type(650, OTHER, text_by_function, NULL, ipaddress.ip_network)),
        # Widening a binary float4 would read 0.1 as 0.10000000149, unlike its text.
        (1021, new_type(700, REAL, text_float)),
        (1022, new_type(701, REAL, text_float, binary_float8)),
        (1041, new_type(869, OTHER, text_by_function, NULL, _parse_inet)),
        (1014, new_type(1042, STRING, any_str, any_str)),  # char(n)
        (1015, new_type(1043, STRING, any_str, any_str)),  # varchar
        (1182, new_type(1082, OTHER, text_date, binary_date)),
        (1183, new_type(1083, OTHER, text_time, binary_time)),
        (1115, new_type(1114, OTHER, text_timestamp, binary_timestamp)),
        (1185, new_type(1184, OTHER, text_timestamptz, binary_timestamptz)),
        (1187, new_type(1186, OTHER, text_interval, binary_interval)),
        (1270, new_type(1266, OTHER, text_time, binary_timetz)),
        (1231, new_type(1700, REAL, text_by_function, binary_numeric, Decimal)),
        (2287, new_type(2249, OTHER, text_record)),
        (2951, new_type(2950, OTHER, text_uuid, binary_uuid)),
        (3807, new_type(3802, JSON_TYPE, text_by_function, binary_jsonb, parse_json)),
        # tid and the geometric types. Their text looks like a container's, so they would be looked up if unlisted.
        *[
            (array_oid, new_type(oid, OTHER, any_str)) for oid, array_oid in
            [(27, 1010), (600, 1017), (601, 1018), (602, 1019), (603, 1020), (604, 1027), (628, 629)]
        ],
    ]:
        known[element.oid] = element
        known[array_oid] = holding(array_oid, ARRAY_TYPE, element)
    (<Type>known[603]).delimiter = c";"  # box
    known[2278] = new_type(2278, OTHER, any_void, any_void)
    for oid, multirange, multirange_array, bound in [
        (3904, 4451, 6150, 23), (3906, 4532, 6151, 1700), (3908, 4533, 6152, 1114), (3910, 4534, 6153, 1184),
        (3912, 4535, 6155, 1082), (3926, 4536, 6157, 20),
    ]:
        known[oid] = holding(oid, RANGE_TYPE, known[bound])
        known[oid + 1] = holding(oid + 1, ARRAY_TYPE, known[oid])
        known[multirange] = holding(multirange, MULTIRANGE, known[oid])
        known[multirange_array] = holding(multirange_array, ARRAY_TYPE, known[multirange])
    return types


cdef Type UNKNOWN = new_type(0, OTHER, any_str)
BUILT_IN = None  # set first, so that the built-in types get no parent
BUILT_IN = built_in_types()


@cython.final
cdef class Types:
    """The built-in types, and some of one database's own. It is never changed: learning more makes another."""

    def __cinit__(self):
        self.known = {}
        self.parent = BUILT_IN

    def only(self, oids):
        """A `Types` that decodes only these OIDs, and reads any other type as its text."""
        cdef Types types = Types()
        types.parent, types.reads_rest_as_text = None, True
        types.known = {oid: self.find(oid) for oid in oids}
        return types

    def reading(self, functions):
        """A `Types` that also reads some types by a function of their text. Each item is (oid, array oid, function)."""
        cdef Types types = Types()
        types.parent = self
        for oid, array_oid, function in functions:
            types.known[oid] = variant(self.get(oid) or new_type(oid, OTHER, any_str), oid, function)
            if array_oid:
                types.known[array_oid] = holding(array_oid, ARRAY_TYPE, types.known[oid])
        return types

    def extended(self, descriptions):
        """A `Types` that also has the types in `descriptions`, as `_session/catalog/question.py` gives them."""
        cdef Types types = Types()
        types.parent = self
        by_oid = {description["oid"]: description for description in descriptions}
        for oid in list(by_oid):
            types.build(oid, by_oid)
        return types

    def lasting(self, Types base, Types more, Py_ssize_t most):
        """A `Types` over `base`, with this one's types and those of `more` that no migration can change.

        Once this one has `most` types, they are forgotten.
        """
        cdef Types types = Types()
        types.parent = base
        if self is not base and len(self.known) < most:
            types.known.update(self.known)
        types.known.update({oid: found for oid, found in more.known.items() if not (<Type>found).can_change})
        return types

    cpdef Type get(self, unsigned int oid):
        """The type with this OID, or None if it is not known."""
        found = self.known.get(oid)
        if found is None and self.reads_rest_as_text:
            return new_type(oid, OTHER, any_str)
        return found if found is not None or self.parent is None else self.parent.get(oid)

    cdef Type find(self, unsigned int oid):
        return self.get(oid) or UNKNOWN

    cdef Type build(self, unsigned int oid, dict descriptions):
        cdef Type field, made = self.get(oid)
        if made is not None or oid not in descriptions:
            return made or UNKNOWN
        description = descriptions.pop(oid)
        kind = description["kind"]
        parts = [self.build(part, descriptions) for part in description["parts"]]
        if kind == "domain":
            made = variant(parts[0], oid)
        elif kind == "array":
            made = holding(oid, ARRAY_TYPE, parts[0])
        elif kind == "range" or kind == "multirange":
            made = holding(oid, RANGE_TYPE if kind == "range" else MULTIRANGE, parts[0])
        elif kind == "composite":
            made = new_type(oid, COMPOSITE, text_record)
            made.names = RowNames()
            made.names.set_names(tuple(description["fields"]))
            made.fields = tuple(parts)
            made.can_change = True
            made.has_floats = any([field.has_floats for field in parts])
        elif kind == "hstore":
            made = new_type(oid, HSTORE, text_hstore)
        elif kind == "enum":
            made = new_type(oid, OTHER, any_str, any_str)
        else:
            made = new_type(oid, STRING if kind == "string" else OTHER, any_str)
        made.delimiter = ord(description["delimiter"])
        self.known[oid] = made
        return made

    def decode(self, oid, const unsigned char[::1] data, binary):
        """One value, or NotImplemented if the type has no such decoder."""
        cdef Type found = self.find(oid)
        cdef Decode function = found.binary if binary else found.text
        if function == NULL:
            return NotImplemented
        with cython.boundscheck(False):
            return function(found, <const char*>&data[0], data.shape[0])
