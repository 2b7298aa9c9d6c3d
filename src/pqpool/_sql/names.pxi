# Finds the names that a statement mentions. The server looks up only these when it parses the statement, because a view
# refers to its own tables by OID. The lexer may list a name for a use that it does not have, which costs a needless
# check or lock. It must never miss a use.

Mentions = namedtuple(
    "Mentions",
    [
        "names",  # for each (schema or None, name), its `Use` bits
        "lock_order",  # the relations among them, in the order in which the server comes to them
        "aliases",  # the relation that each qualifier of a column stands for; None if it may be something else
        "given_columns",  # for each relation that it inserts into, the columns that every such INSERT lists
        "query_names",  # the names of its WITH queries
        "literals",  # all of them, as one string
        "operators",  # whatever might be an operator's name
        "settings_read",  # the name in each call of current_setting; empty where that is no literal
        "may_hold_now",  # it may have a literal such as 'now'
        "may_cast",  # it may use a user-defined cast
        "equals_null",  # it may hold `= null`
        "may_spell_constant",  # the planner may turn a constant of it into text
        "locks_rows",
        "is_plain_select",  # it has no row locks, no INTO, and no write in its WITH
        "hides_types",  # it has XMLTABLE or JSON_TABLE, within which the lexer does not see a type's name
    ],
)

cpdef enum Use:
    RELATION = 1
    WRITTEN = 2
    CALLED = 4  # or a type that is used like a function
    CALLED_ON_A_NAME = 8  # as nextval is in nextval('name')
    IN_LITERAL = 16  # as 'name' is in nextval('name')
    ATTRIBUTE = 32  # f in t.f, a column or else the call f(t); the key has t in the schema's place
    TYPE = 64
    COLLATION = 128

cdef Py_ssize_t LONGEST_NAME = 63
cdef frozenset BEFORE_RELATION = frozenset(b"from join into update using table only".split())
cdef frozenset STARTS_LIST = frozenset(b"from join using".split())
cdef frozenset ENDS_LIST = frozenset(b"select where group having order returning union intersect except limit".split())
cdef frozenset TAKE_A_FROM = frozenset(b"extract overlay substring trim".split())  # no relation follows their FROM
cdef frozenset TAKE_A_TYPE = frozenset(b"cast treat xmlserialize".split())  # after AS
cdef frozenset TAKE_A_SEQUENCE = frozenset(b"nextval currval setval".split())
# The words in NOT_CALLS that are not reserved, so that a user's function could still have one as its name.
cdef frozenset UNRESERVED = frozenset(b"by conflict cube filter join materialized over rollup set sets".split())
cdef object NAME_IN_LITERAL = re.compile(rb'''\(\s*'(?:(\w+|"[^"']+")\.)?(\w+|"[^"']+")'\s*[,)]''').match
cdef object NAMES_A_SETTING = re.compile(rb"\(\s*'([\w.]+)'\s*(::\s*text\s*)?[,)]", re.IGNORECASE).match
cdef object NAMES_A_QUERY = re.compile(rb"(\([^()]*\))?\s*as\s*(not\s+)?(materialized\s*)?\(", re.IGNORECASE).match
cdef object LISTS_COLUMNS = re.compile(rb'\(\s*(\w+|"[^"]+")(\s*,\s*(\w+|"[^"]+"))*\s*\)').match
cdef object COLUMN_NAMES = re.compile(rb'\w+|"[^"]+"').findall
# A parameter's cast to one of these types is built in, and no user can replace it.
cdef object HAS_FIXED_CASTS = re.compile(
    "bool(ean)?|bytea|(small|big)?int[248]?|integer|real|float[48]?|numeric|decimal|date|timestamp(tz)?|uuid|jsonb?"
).fullmatch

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
    if at[0] == c"(" and name != b"float":  # the precision of float(p) decides its type
        at = past_blanks(at + strcspn(at, ")") + (at[strcspn(at, ")")] != 0))
    if name not in CAST_TYPES or at[0] in b".(" or word_at(at) in IN_TYPE_NAMES or word_at(at) == b"array":
        return 0
    return CAST_TYPES[name][at[0] == c"["]


cdef str name_of(bytes written):
    """The name as the server reads it. Like `bytes.lower`, the server folds only ASCII letters."""
    return written.decode()[1:-1].replace('""', '"') if written.startswith(b'"') else written.lower().decode()


def unquoted(str written):
    return name_of(written.encode())


cdef inline bint starts_name(char byte) noexcept:
    return byte == c'"' or starts_word(byte)


cdef inline const char* past_name(const char* at) noexcept:
    return past_quoted(at, False) if at[0] == c'"' else past_word(at) if starts_word(at[0]) else at


cdef const char* past_number(const char* at, bint may_have_point) noexcept:
    """The end of a number's digits. It stops at any letter, so that it never swallows a keyword.

    An exponent or a prefix is then read as a name, which does no harm.
    """
    at += strspn(at, "0123456789")
    return at + 1 + strspn(at + 1, "0123456789") if may_have_point and at[0] == c"." else at


@cython.final
cdef class Brackets:
    """What the lexer knows inside one pair of brackets, or at the top level of the statement."""

    cdef bytes opener  # the token before the opening bracket
    cdef bint in_list  # in a FROM list, where a relation follows each comma
    # The server analyses a select list or a SET list after the FROM clause, so the relations in such a list go to
    # `later`. This is "from" in a select list, and "end" in a SET list..
    cdef bytes waits_for
    cdef list relations, later

    def __cinit__(self, bytes opener, bint in_list):
        self.opener, self.in_list = opener, in_list
        self.relations, self.later = [], []

    cdef int note_keyword(self, bytes word) except -1:
        self.in_list = word in STARTS_LIST or (self.in_list and word not in ENDS_LIST)
        if word in ENDS_LIST and self.waits_for != b"end":
            self.relations += self.later
            self.later = []
        if word == b"select" or word == b"set":
            self.waits_for = b"from" if word == b"select" else b"end"
        elif word in ENDS_LIST or word == b"from":
            self.waits_for = None if self.waits_for == b"from" else self.waits_for
        return 0

    cdef int take_in(self, Brackets inner) except -1:
        is_read_later = self.waits_for is not None and not self.in_list
        (self.later if is_read_later else self.relations).extend(inner.relations + inner.later)
        return 0


@cython.final
cdef class MentionFinder:
    """Reads one statement. Each `read_` method takes the token at `at`, and returns its end."""

    cdef Statement statement
    cdef const char* sql
    cdef dict names, aliases, given_columns
    cdef set operators, query_names
    cdef list literals, outer, settings_read
    cdef Brackets level
    cdef bytes token, previous  # a word in lower case, a sign, or a character that stands for a kind of token
    cdef bint at_relation, at_target, equals_null, has_number
    cdef object aliased  # what an alias at this point would stand for: a relation, or False for anything else

    def __cinit__(self, Statement statement):
        self.statement, self.sql = statement, statement.sql
        self.names, self.aliases, self.given_columns = {}, {}, {}
        self.operators, self.query_names, self.literals, self.outer = set(), set(), [], []
        self.level, self.token, self.settings_read = Brackets(b"", False), b"", []

    cdef object find(self):
        cdef const char* at = past_blanks(self.sql)
        cdef const char* end
        while at[0]:
            self.previous, was_aliased, self.aliased = self.token, self.aliased, None
            if (end := past_literal(at)) != at:
                self.token = b"'"
                self.literals.append(at[:end - at].decode())
            elif starts_name(at[0]):
                end = self.read_name(at, was_aliased)
            elif is_digit(at[at[0] == c"$"]):
                end, self.token = past_number(at + 1, at[0] != c"$"), b"0"
                self.has_number |= at[0] != c"$"
            else:
                end = self.read_sign(at)
            self.note_what_may_follow()
            at = past_blanks(end)
        return self.mentions()

    cdef const char* read_name(self, const char* at, was_aliased) except NULL:
        cdef const char* end = past_name(at)
        cdef const char* after
        cdef bytes previous = self.previous
        parts = [at[:end - at]]
        while (after := past_blanks(end))[0] == c"." and starts_name(past_blanks(after + 1)[0]):
            at = past_blanks(after + 1)
            end = past_name(at)
            parts.append(at[:end - at])
        token = self.token = parts[0].lower() if len(parts) == 1 and previous != b"." else b'"'
        key, uses = self.note_uses(parts, after)
        if uses & WRITTEN and previous != b"update" and previous != b"from":
            listed = LISTS_COLUMNS(self.statement.sql, after - self.sql)
            columns = {name_of(column) for column in COLUMN_NAMES(listed[0])} if listed else set()
            self.given_columns[key] = self.given_columns.get(key, columns) & columns
        if key[1] == "current_setting":
            named = NAMES_A_SETTING(self.statement.sql, after - self.sql)
            self.settings_read.append(named[1].decode() if named else "")
        self.note_aliases(key, uses, was_aliased, after[0] == c"(")
        if previous in (b"with", b"recursive", b",") and NAMES_A_QUERY(self.statement.sql, after - self.sql):
            self.query_names.add(key[1])
        self.equals_null |= token == b"null" and (previous == b"=" or after[0] in b"=)")
        if previous != b"as" and not (token == b"from" and is_no_clause(previous, self.level.opener)):
            self.level.note_keyword(token)  # after AS even a reserved word is a label
        self.level.in_list &= not (token == b"set" and previous == b"update")  # of a MERGE, or an ON CONFLICT
        return end

    cdef tuple note_uses(self, list parts, const char* after):
        """Lists a name, which has these parts. Returns its key, and what it is used as here."""
        cdef dict names = self.names
        cdef int uses = uses_of(self.token, self.previous, after, self.level.opener, self.at_relation, self.at_target)
        key = name_of(parts[-2]) if len(parts) > 1 else None, name_of(parts[-1])
        if self.token in TAKE_A_SEQUENCE and (named := NAME_IN_LITERAL(self.statement.sql, after - self.sql)):
            uses = CALLED_ON_A_NAME
            sequence = named[1] and name_of(named[1]), name_of(named[2])
            names[sequence] = names.get(sequence, 0) | <int>IN_LITERAL
        elif self.token in UNRESERVED and after[0] == c"(" and not uses:  # most likely a clause, as in filter (...)
            key, uses = ("", key[1]), ATTRIBUTE
        elif self.token == b'"' and not uses and (len(parts) > 1 or self.previous == b"."):
            uses = ATTRIBUTE
            if self.previous == b".":  # a field of some value, as is each part of it
                names.update({("", name_of(part)): uses for part in parts})
                key = "", key[1]
        names[key] = names.get(key, 0) | uses
        return key, uses

    cdef int note_aliases(self, tuple key, int uses, was_aliased, bint precedes_bracket) except -1:
        if uses & RELATION:
            self.level.relations.append(key)
            note_alias(self.aliases, key[1], key)
            self.aliased = False if precedes_bracket and not self.at_target else key
        elif self.token == b"as":
            self.aliased = was_aliased
        elif was_aliased is not None and self.token != b"returning":
            note_alias(self.aliases, key[1], False if precedes_bracket else was_aliased)
        elif self.token == b"returning":  # from server 18 on, it has names of its own for the row
            self.aliases["old"] = self.aliases["new"] = None
        elif key[1] in ("old", "new") and self.level.opener == b"with":  # as in RETURNING WITH (OLD AS o)
            self.aliased = False
        return 0

    cdef const char* read_sign(self, const char* at) except NULL:
        cdef const char* end = at + 1 + (at[0] == at[1] == c":")
        cdef const char* after = at
        token = self.token = at[:end - at]
        while is_in_operator(after[0]) and after - at < LONGEST_NAME:  # the server may cut the run anywhere
            after += 1
            self.operators.add(at[:after - at].decode())
        if token in b"([":
            self.outer.append(self.level)
            joins_by_columns = self.previous == b"using" and LISTS_COLUMNS(self.statement.sql, at - self.sql)
            self.level = Brackets(self.previous, self.at_relation and token == b"(" and not joins_by_columns)
        elif token in b")]" and self.outer:
            (<Brackets>self.outer[-1]).take_in(self.level)
            self.level, self.aliased = self.outer.pop(), False
        return end

    cdef int note_what_may_follow(self) except -1:
        cdef bytes token = self.token, previous = self.previous
        if token != b"only" and not (token == b"(" and previous == b"only"):
            self.at_target = token in (b"into", b"update") or (token == b"from" and previous == b"delete")
        is_clause = token == b"update" and previous in (b"for", b"key", b"do")
        is_clause |= token == b"from" and is_no_clause(previous, self.level.opener)
        is_listed = token in (b",", b"(") and self.level.in_list
        self.at_relation = (token in BEFORE_RELATION and not is_clause) or is_listed
        return 0

    cdef object mentions(self):
        cdef Statement statement = self.statement
        cdef int uses = 0
        for each in self.names.values():
            uses |= each
        words = [name for _, name in self.names if name != "select"]
        may_cast = bool(self.operators or self.literals) or len(words) > 1 or not all(map(HAS_FIXED_CASTS, words))
        may_cast |= uses & ~<int>TYPE != 0
        has_constant = self.has_number or bool(self.literals) or uses & CALLED != 0
        may_spell = uses & (<int>TYPE | <int>CALLED) != 0 or statement.assigns or statement.concatenates
        return Mentions(
            self.names if may_cast else {}, list(dict.fromkeys(self.level.relations + self.level.later)), self.aliases,
            self.given_columns, self.query_names, " ".join(self.literals), self.operators, self.settings_read,
            statement.why_not_kept is not None and statement.has_literal, may_cast, self.equals_null,
            has_constant and may_spell, statement.locks, not (statement.writes or statement.locks),
            (None, "xmltable") in self.names or (None, "json_table") in self.names,
        )


cdef inline bint is_no_clause(bytes before_from, bytes opener) except -1:
    """Whether a FROM is part of an expression, as in IS DISTINCT FROM. SELECT DISTINCT FROM is a syntax error."""
    return before_from == b"distinct" or opener in TAKE_A_FROM


cdef int note_alias(dict aliases, str alias, relation) except -1:
    aliases[alias] = relation if relation and aliases.get(alias, relation) == relation else None
    return 0


cdef int uses_of(
    bytes token, bytes previous, const char* after, bytes opener, bint at_relation, bint at_target
) except -1:
    if previous == b"collate" and token not in BEFORE_RELATION and after[0] != c"(":
        return COLLATION
    is_type = previous == b"as" and opener in TAKE_A_TYPE or previous == b"returning" and opener.startswith(b"json")
    is_type |= previous in (b"::", b"setof") or (past_literal(after) != after and token not in NOT_CALLS)
    cdef int uses = TYPE if is_type else 0
    if at_relation and token not in (b"only", b"select", b"lateral", b"with", b"values"):
        if at_target or after[0] != c"(":
            return uses | <int>RELATION | (<int>WRITTEN if at_target else 0)
    if after[0] != c"(" or previous == b"as" or token in NOT_CALLS:
        return uses
    # No function is likely to take the place of count(*).
    return uses if token == b"count" and past_blanks(after + 1)[0] == c"*" else uses or <int>CALLED
