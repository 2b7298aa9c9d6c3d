# The names that a statement mentions. Only these are ever looked up by its parse: a view binds its own by OID.
# A name may be listed for a use that it does not have, which costs a needless check; never the other way round.

Mentions = namedtuple("Mentions", ["names", "literals", "operators", "is_plain_select"])
Mentions.__doc__ = """The uses of each (schema or None, name), in the order of the text; all its literals as one;
whatever might be an operator's name; and whether it is a SELECT without locking, INTO, or a write in its WITH.
"""

cpdef enum Use:
    RELATION = 1
    WRITTEN = 2
    CALLED = 4
    MAYBE_CALLED = 8  # t.f can call f(t), and filter(x) need not be a clause
    TYPE = 16
    IN_LITERAL = 32  # as in nextval('name')
    COLLATION = 64

cdef Py_ssize_t LONGEST_NAME = 63
cdef frozenset BEFORE_RELATION = frozenset(b"from join into update using table only".split())
cdef frozenset STARTS_LIST = frozenset(b"from join using".split())
cdef frozenset ENDS_LIST = frozenset(b"select where group having order returning union intersect except limit".split())
cdef object NAME_IN_LITERAL = re.compile(r'''(?:(\w+|"[^"]+")\.)?(\w+|"[^"]+")''').fullmatch

# The built-in types that a cast can name, each with its OID and that of its array.
cdef dict CAST_TYPES = {
    name: oids for names, oids in {
        b"bool boolean": (16, 1000), b"bytea": (17, 1001), b"int8 bigint": (20, 1016), b"int2 smallint": (21, 1005),
        b"int4 int integer": (23, 1007), b"text": (25, 1009), b"json": (114, 199), b"float4 real": (700, 1021),
        b"float8 float double_precision": (701, 1022), b"varchar character_varying": (1043, 1015),
        b"date": (1082, 1182), b"timestamp timestamp_without_time_zone": (1114, 1115),
        b"timestamptz timestamp_with_time_zone": (1184, 1185), b"numeric decimal": (1700, 1231),
        b"uuid": (2950, 2951), b"jsonb": (3802, 3807),
    }.items() for name in names.split()
}
cdef frozenset IN_TYPE_NAMES = frozenset(b"precision varying with without time zone".split())


cdef unsigned int built_in_type_at(const char* at) except? 0:
    """The OID of the type whose name starts here; 0 unless it is one of CAST_TYPES, spelt in a plain way."""
    name = word_at(at)
    at = past_blanks(past_word(at))
    while word_at(at) in IN_TYPE_NAMES:
        name += b"_" + word_at(at)
        at = past_blanks(past_word(at))
    if at[0] == c"(" and name != b"float":  # whose precision decides its type
        at = past_blanks(at + strcspn(at, ")") + (at[strcspn(at, ")")] != 0))
    if name not in CAST_TYPES or at[0] in b".(" or word_at(at) in IN_TYPE_NAMES or word_at(at) == b"array":
        return 0
    return CAST_TYPES[name][at[0] == c"["]


cdef str name_of(bytes written):
    """The server folds only ASCII letters, as bytes do."""
    return written.decode()[1:-1].replace('""', '"') if written.startswith(b'"') else written.lower().decode()


cdef inline bint starts_name(char byte) noexcept:
    return byte == c'"' or starts_word(byte)


cdef inline const char* past_name(const char* at) noexcept:
    return past_quoted(at, False) if at[0] == c'"' else past_word(at) if starts_word(at[0]) else at


cdef const char* past_number(const char* at, bint may_have_point) noexcept:
    """An exponent or a prefix may be left over as a name, which harms nothing. A keyword must not be taken in."""
    at += strspn(at, "0123456789")
    return at + 1 + strspn(at + 1, "0123456789") if may_have_point and at[0] == c"." else at


cdef object find_mentions(bytes sql, bint is_plain_select):
    cdef const char* at = past_blanks(sql)
    cdef const char* end
    cdef const char* after
    cdef dict names = {}
    cdef set operators = set()
    cdef list literals = [], in_list = [False]  # for each depth of brackets, whether a comma is before a relation
    cdef bint at_relation = False, at_target = False
    cdef bytes token = b"", previous
    cdef int uses
    while at[0]:
        previous = token
        if (end := past_literal(at)) != at:
            token = b"'"
            literals.append(at[:end - at].replace(b"''", b"'").decode())
            named = NAME_IN_LITERAL(literals[-1][1:-1])
            if named and (previous == b"(" or strncmp(past_blanks(end), "::reg", 5) == 0):
                key = named[1] and name_of(named[1].encode()), name_of(named[2].encode())
                names[key] = names.get(key, 0) | <int>IN_LITERAL
        elif (end := past_name(at)) != at:
            parts = [at[:end - at]]
            while (after := past_blanks(end))[0] == c"." and starts_name(past_blanks(after + 1)[0]):
                at = past_blanks(after + 1)
                end = past_name(at)
                parts.append(at[:end - at])
            token = parts[0].lower() if len(parts) == 1 and previous != b"." else b'"'
            uses = uses_of(token, previous, past_blanks(end), at_relation, at_target)
            key = name_of(parts[-2]) if len(parts) > 1 else None, name_of(parts[-1])
            names[key] = names.get(key, 0) | uses
            if past_blanks(end)[0] == c"(":
                names[key] |= <int>MAYBE_CALLED
            if len(parts) > 1 or previous == b".":
                names[None, key[1]] = names.get((None, key[1]), 0) | <int>MAYBE_CALLED
            if previous != b"as":  # after which even a reserved word is a label
                in_list[-1] = token in STARTS_LIST or (in_list[-1] and token not in ENDS_LIST)
        elif is_digit(at[at[0] == c"$"]):
            end = past_number(at + 1, at[0] != c"$")
            token = b"0"
        else:
            end = at + 1
            token = at[:1]
            after = at
            while is_in_operator(after[0]) and after - at < LONGEST_NAME:  # where the server cuts a run is subtle
                after += 1
                operators.add(at[:after - at].decode())
            if token in b"([":
                in_list.append(at_relation and token == b"(")
            elif token in b")]" and len(in_list) > 1:
                in_list.pop()
        if token != b"only" and not (token == b"(" and previous == b"only"):
            at_target = token in (b"into", b"update") or (token == b"from" and previous == b"delete")
        is_clause = token == b"update" and previous in (b"for", b"key", b"do")
        at_relation = (token in BEFORE_RELATION and not is_clause) or (token in (b",", b"(") and in_list[-1])
        at = past_blanks(end)
    return Mentions(names, " ".join(literals), operators, is_plain_select)


cdef int uses_of(bytes token, bytes previous, const char* after, bint at_relation, bint at_target) except -1:
    if previous == b"collate" and token not in BEFORE_RELATION and after[0] != c"(":
        return COLLATION
    cdef int uses = TYPE if previous in (b":", b"setof") or past_literal(after) != after else 0
    if at_relation and token not in (b"only", b"select", b"lateral", b"with"):
        if at_target or after[0] != c"(":
            return uses | <int>RELATION | (<int>WRITTEN if at_target else 0)
    if after[0] == c"(":
        # No function is likely to take the place of count(*).
        if token in NOT_CALLS or previous == b"as" or (token == b"count" and past_blanks(after + 1)[0] == c"*"):
            return TYPE if previous == b"as" else uses
        return uses or <int>CALLED | <int>TYPE
    # As in cast(x as name), or in a list of column definitions.
    ends_type = after[0] in b",)[" or word_at(after) == b"array"
    return TYPE if ends_type and (previous[:1].isalpha() or previous == b'"') else uses
