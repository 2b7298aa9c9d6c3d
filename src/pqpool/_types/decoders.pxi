# Which decoder reads which type.

@cython.final
cdef class Decoder:
    pass


cdef Decoder decoder(Decode text, Decode binary=NULL, function=None, Decoder element=None):
    cdef Decoder made = Decoder.__new__(Decoder)
    made.text = text
    made.binary = binary
    made.function = function
    made.element = element
    made.has_floats = text == text_float or (element is not None and element.has_floats)
    return made


cdef int register(dict decoders, oid, array_oid, Decoder element) except -1:
    cdef Decode binary = NULL
    if element.binary != NULL:
        binary = binary_array
    decoders[oid] = element
    if array_oid:
        decoders[array_oid] = decoder(text_array, binary, None, element)
    return 0


cdef dict built_in_decoders():
    cdef dict known = {}
    string = decoder(any_str, any_str)
    for oid, array_oid, element in [
        (16, 1000, decoder(text_bool, binary_bool)),
        (17, 1001, decoder(text_bytea, binary_bytea)),
        (18, 1002, decoder(any_str)),  # "char"
        (19, 1003, string),  # name
        (20, 1016, decoder(text_int, binary_int8)),
        (21, 1005, decoder(text_int, binary_int2)),
        (23, 1007, decoder(text_int, binary_int4)),
        (25, 1009, string),
        (26, 1028, decoder(text_int, binary_oid)),
        (114, 199, decoder(text_by_function, text_by_function, parse_json)),
        (650, 651, decoder(text_by_function, NULL, ipaddress.ip_network)),
        # Widening a binary float4 would read 0.1 as 0.10000000149, unlike its text.
        (700, 1021, decoder(text_float)),
        (701, 1022, decoder(text_float, binary_float8)),
        (869, 1041, decoder(text_by_function, NULL, _parse_inet)),
        (1042, 1014, string),  # char(n)
        (1043, 1015, string),  # varchar
        (1082, 1182, decoder(text_date, binary_date)),
        (1083, 1183, decoder(text_time, binary_time)),
        (1114, 1115, decoder(text_timestamp, binary_timestamp)),
        (1184, 1185, decoder(text_timestamptz, binary_timestamptz)),
        (1186, 1187, decoder(text_interval, binary_interval)),
        (1266, 1270, decoder(text_time, binary_timetz)),
        (1700, 1231, decoder(text_by_function, binary_numeric, Decimal)),
        (2278, 0, decoder(any_void, any_void)),
        (2950, 2951, decoder(text_uuid, binary_uuid)),
        (3802, 3807, decoder(text_by_function, binary_jsonb, parse_json)),
    ]:
        register(known, oid, array_oid, element)
    for oid, bound in [(3904, 23), (3906, 1700), (3908, 1114), (3910, 1184), (3912, 1082), (3926, 20)]:
        register(known, oid, oid + 1, decoder(text_range, NULL, None, known[bound]))
    return known


cdef dict BUILT_IN = built_in_decoders()
cdef Decoder UNKNOWN = decoder(any_str)


@cython.final
cdef class Types:
    """The decoders for one database: its own types have OIDs of its own.

    `catalog` has a row (oid, array oid, base type, is enum, codec name) for each type beyond the built-in.
    """

    def __init__(self, catalog=(), codecs=None):
        self.decoders = known = BUILT_IN.copy()
        domains = {}
        for oid, array_oid, base, is_enum, name in catalog:
            if name is not None:
                register(known, oid, array_oid, decoder(text_by_function, NULL, codecs[name].decode))
            elif base:
                domains[oid] = base, array_oid
            elif oid not in known:
                register(known, oid, array_oid, BUILT_IN[25] if is_enum else UNKNOWN)
        for oid, (base, array_oid) in domains.items():
            while base in domains and base not in known:
                base = domains[base][0]
            # An array of an unknown type stays text: its elements may be parted by something other than commas.
            if base in known and oid not in known:
                register(known, oid, array_oid, known[base])

    cdef Decoder find(self, unsigned int oid):
        return self.decoders.get(oid, UNKNOWN)

    def decode(self, oid, const unsigned char[::1] data, binary):
        """One value, or NotImplemented if the type has no such decoder. The fuzzer's way in."""
        cdef Decoder found = self.find(oid)
        cdef Decode function = found.binary if binary else found.text
        if function == NULL:
            return NotImplemented
        with cython.boundscheck(False):
            return function(found, <const char*>&data[0], data.shape[0])
