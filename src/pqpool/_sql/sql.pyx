"""The lexer finds out what the text of a statement shows. Where the text leaves doubt, it gives the safe answer."""

cimport cython
from libc.stdint cimport uint64_t
from libc.string cimport strcspn, strlen, strncmp, strspn, strstr

import re
from collections import namedtuple

from pqpool._exceptions import ProgrammingError

cdef enum:
    MAX_PARAMS = 65535
    LONGEST_CACHED_SQL = 65536
    LONGEST_LABEL = 1024
    MOST_KEPT_BYTES = 8 * 1024 * 1024
    STATEMENT_BYTES = 2048  # the memory charged for each statement, on top of its text
    PLACEHOLDER_BYTES = 100

cdef bytes ONE_LINE = bytes.maketrans(b"\r\n", b"  ")
cdef dict KINDS = {
    **dict.fromkeys(b"select insert update delete merge with values table".split(), <int>QUERY),
    **dict.fromkeys(b"commit end".split(), <int>COMMIT),
    **dict.fromkeys(b"begin start rollback abort savepoint release".split(), <int>CONTROL),
    **dict.fromkeys(b"create do call execute explain fetch".split(), <int>RETURNS_ROWS),
}
cdef frozenset WRITING_WORDS = frozenset(b"insert update delete merge into".split())
cdef frozenset SCANNING_WORDS = frozenset(b"from table update merge".split())
# A deferred trigger counts with the statement that queued it, and not with SET CONSTRAINTS or the commit.
cdef frozenset RUN_NO_CODE = frozenset(b"close deallocate discard listen lock notify reset set show unlisten".split())
cdef frozenset UNSEEN = frozenset(b"close fetch lock move notify show".split())
cdef frozenset ALWAYS_ALONE = frozenset(b"call cluster discard lock reindex repack vacuum".split())
cdef frozenset OFTEN_ALONE = frozenset(b"database subscription system tablespace".split())  # as the second word
cdef object MAY_PREPARE = re.compile(rb"\b(prepare|execute)\b", re.IGNORECASE).search
cdef object MAY_COMMIT = re.compile(rb"\b(call|commit|rollback)\b", re.IGNORECASE).search
# Words that stand before a bracket, and are no function's name.
cdef frozenset NOT_CALLS = frozenset(b"""
    all and any array as between by case cast coalesce conflict cube distinct else except exists filter from greatest
    group grouping having in intersect join lateral least limit materialized not nullif offset on or over returning
    rollup row select set sets some then union using values when where
""".split())
cdef frozenset PLAIN_CALLS = frozenset(b"avg char count max min now numeric sum varchar".split())
# The server turns a literal of one of these types into an OID when it parses, and no guard checks that OID.
cdef frozenset NAMING_TYPES = frozenset(
    b"regcollation regnamespace regoper regoperator regproc regprocedure regrole regtype".split()
    + b"regclass regconfig regdictionary".split()
)
cdef object MOVING_TIME = re.compile(rb"\b(now|today|tomorrow|yesterday)\b", re.IGNORECASE).search
cdef str MAY_HOLD_NOW = "a literal in it may be a time such as 'now', which the parse evaluates"
cdef object CHANGES_SESSION = re.compile(
    rb"client_encoding|\bset\s+(\w+\s+)?names\b|\b(deallocate|discard)\b|\breset\s+all\b", re.IGNORECASE
).search
# These settings steer the planner, or shape the text that it folds a constant to. The server does not plan a prepared
# statement again when they change.
SHAPES_PLANS = re.compile(rb"\b(enable_\w+|\w+_cost|extra_float_digits|bytea_output|xmlbinary)\b", re.IGNORECASE).search
cdef object SETS_PATH = re.compile(rb"\bset(_config\W+|\s+(\w+\s+)?)(search_path|schema\s+')", re.IGNORECASE).search
cdef object NAMES_UTF8 = re.compile(rb"e?\W*(utf[\W_]*8|unicode)\W*", re.IGNORECASE).fullmatch
cdef object OTHER_PLACEHOLDER = re.compile(r"%s|%\(\w+\)s|(?<![:\w]):[a-z_]\w*|\?").search

include "tokens.pxi"
include "verbs.pxi"


cdef bint makes_routine(const char* at) except -1:
    if word_at(at) != b"create":
        return False
    while word_at(at) in (b"create", b"or", b"replace"):
        at = past_blanks(past_word(at))
    return word_at(at) in (b"function", b"procedure")


include "names.pxi"
include "cores.pxi"


@cython.final
cdef class Statement:
    cdef int scan(self) except -1:
        cdef const char* start = self.sql
        cdef const char* at = past_blanks(start)
        cdef const char* end
        cdef bint in_statement = False, in_body = False, at_step = False, filtered = False, after_word = False
        cdef int brackets = 0
        cdef bytes word = None, first = None, previous
        cdef const char* head = at
        while at[0]:
            # A function's BEGIN ATOMIC body ends at an END that stands where a statement of it could begin.
            in_body &= not (at_step and word_at(at) == b"end")
            at_step = at[0] == c";"
            end = past_literal(at)
            if end != at:
                self.note_literal(at[:end - at])
                if continuation(end) != NULL:
                    self.why_not_kept = MAY_HOLD_NOW
            elif at[0] == c";" and not in_body and brackets <= 0:
                if in_statement:
                    self.ends.append(at - start)
                in_statement, first, brackets = False, None, 0
                at = head = past_blanks(at + 1)
                continue
            elif at[0] == c'"':
                end = past_quoted(at, False)
                if self.copies and not filtered and at[:end - at] == b'"encoding"':
                    self.note_copy_encoding(past_blanks(end))
                self.calls |= past_blanks(end)[0] == c"(" and word != b"into"
            elif at[0] == c"$" and is_digit(at[1]):
                end = self.scan_placeholder(at, word == b"cast")
            elif starts_word(at[0]):
                end = past_word(at)
                previous, word = word if after_word else None, word_at(at)
                if first is None:
                    first = word
                    self.note_first_word(first, word_at(past_blanks(end)))
                self.note_word(first, previous, word, past_blanks(end)[0])
                if word == b"atomic" and previous == b"begin" and not brackets and makes_routine(head):
                    in_body = at_step = True
                elif word == b"encoding" and self.copies and not filtered:
                    self.note_copy_encoding(past_blanks(end))
                filtered |= word == b"where"
            elif at[0] == c":" and at[1] == c":":
                end = past_blanks(at + 2)
                if built_in_type_at(end):
                    end = past_word(end)
            else:
                end = at + 1
                self.concatenates |= at[0] == c"|" and at[1] == c"|"
                brackets += (at[0] == c"(") - (at[0] == c")")
            in_statement, after_word = True, starts_word(at[0]) and end == past_word(at)
            at = past_blanks(end)
        if in_statement:
            self.ends.append(at - start)
        return 0

    cdef int note_copy_encoding(self, const char* at) except -1:
        cdef const char* end = past_quoted(at, False) if at[0] == c'"' else past_literal(at)
        name = at[:(past_word(at) if end == at else end) - at]
        if name and not NAMES_UTF8(name):
            self.copy_encoding = name.decode()
        return 0

    cdef const char* scan_placeholder(self, const char* at, bint in_cast) except NULL:
        cdef int number = 0
        at += 1
        while is_digit(at[0]):
            number = min(10 * number + at[0] - c"0", 10 * MAX_PARAMS)
            at += 1
        if self.params >= 0:
            self.params = max(self.params, number)
        if self.in_conflict_target:
            self.why_not_kept = "its ON CONFLICT target has a parameter, so a kept plan could not find a partial index"
        cdef const char* after = past_blanks(at)
        cast = 0
        if strncmp(after, "::", 2) == 0 or (in_cast and word_at(after) == b"as"):
            cast = built_in_type_at(past_blanks(after + 2)) or -1
        earlier = self.casts.setdefault(number - 1, cast)
        if earlier != cast:
            self.casts[number - 1] = -1
        return at

    cdef int note_first_word(self, bytes word, bytes following) except -1:
        cdef StatementKind kind = KINDS.get(word, <int>UTILITY)
        if word == b"prepare" and following == b"transaction":
            kind = COMMIT
        if not self.ends:
            self.kind = kind
        self.sets |= word in (b"set", b"reset")
        is_local = word == b"set" and following in (b"local", b"constraints", b"transaction")
        self.is_unseen &= kind == COMMIT or kind == CONTROL or word in UNSEEN or is_local
        self.runs_code |= kind != COMMIT and kind != CONTROL and word not in RUN_NO_CODE
        self.ends_transaction = kind == COMMIT or word in (b"rollback", b"abort")
        self.stands_alone |= word in ALWAYS_ALONE or (self.ends_transaction and following == b"prepared")
        self.may_reset |= word in (b"reset", b"discard")
        self.controls_transaction |= kind == COMMIT or kind == CONTROL
        self.prepares |= word in (b"prepare", b"do") and kind != COMMIT
        self.calls |= kind == RETURNS_ROWS
        self.writes |= word in (b"create", b"alter", b"drop", b"truncate", b"do", b"call")
        return 0

    cdef int note_word(self, bytes first, bytes previous, bytes word, char following) except -1:
        if word in (b"update", b"share") and previous in (b"for", b"key"):
            self.locks = True
        else:
            self.writes |= word in WRITING_WORDS
            self.assigns |= word in (b"insert", b"update", b"merge")
        self.ends_transaction &= word != b"to" and (word != b"chain" or previous == b"no")
        if first in (b"create", b"alter", b"drop"):
            self.stands_alone |= word == b"concurrently" or (previous == first and word in OFTEN_ALONE)
        self.may_reset |= first == b"set" and word == b"default"
        self.calls |= following == c"(" and word not in NOT_CALLS and word not in PLAIN_CALLS and previous != b"into"
        if first == b"copy" and word in (b"stdin", b"stdout") and previous in (b"from", b"to"):
            self.copies = b"stdin" if previous == b"from" else b"stdout"
            self.writes |= previous == b"from"
        self.gives_rows &= word != b"into"
        if word == b"into" and previous not in (b"insert", b"merge"):
            self.why_not_guarded = "it creates a table, by SELECT INTO"
        self.scans |= word in SCANNING_WORDS
        self.in_conflict_target |= word == b"conflict" and previous == b"on"
        self.in_conflict_target &= word != b"do"
        self.is_rowless &= word != b"returning"
        self.has_naming_type |= word in NAMING_TYPES
        if word == b"u" and following == c"&":
            self.why_not_guarded = "it has U& escapes, which could hide a name"
        return 0

    cdef int note_literal(self, bytes literal) except -1:
        if literal[0] == c"'" and b"\\'" in literal:  # where it ends depends on standard_conforming_strings
            self.params = -1
            self.why_not_guarded = "where its literal with \\' ends depends on standard_conforming_strings"
        self.has_literal = True
        if self.why_not_kept is None and (MOVING_TIME(literal) or (literal[0] in b"eE" and b"\\" in literal)):
            self.why_not_kept = MAY_HOLD_NOW
        return 0

    @property
    def only_reads(self):
        """Whether the text looks like a plain read. Text cannot prove that, so use this only to pick a faster path."""
        return self.kind == QUERY and not (self.writes or self.locks or self.calls or self.is_script)

    @property
    def without_literals(self):
        """The text with ? for each string and number, and no comments: what a trace may show."""
        cdef const char* at = self.sql
        cdef const char* end
        if self.shown is not None:
            return self.shown
        parts = []
        while at[0]:
            end = past_blanks(at)
            if end != at:
                parts.append(b" ")
            elif (end := past_literal(at)) != at:
                parts.append(b"?")
                if self.params < 0:  # it may go on past what looks like its end
                    break
            else:
                end = past_quoted(at, False) if at[0] == c'"' else max(past_word(at), at + 1)
                parts.append(b"?" if is_digit(at[0]) else at[:end - at])
            at = end
        self.shown = b"".join(parts).decode().strip()
        return self.shown

    cdef Py_ssize_t weight(self) noexcept:
        """About how many bytes it takes."""
        return STATEMENT_BYTES + 3 * len(self.sql) + PLACEHOLDER_BYTES * (len(self.casts) + len(self.ends))

    cdef bint may_commit(self, bint autocommit) noexcept:
        """Whether running it may commit work. In autocommit any statement may, as a view or function can write."""
        return autocommit or self.kind == COMMIT or (self.is_script and (self.controls_transaction or self.params < 0))

    cdef bint leaves_one_open(self, bint found_one) noexcept:
        """Whether a transaction is open after this single statement has succeeded."""
        return not self.ends_transaction if self.controls_transaction else found_one

    cdef bint uses_once(self, int position) except -1:
        """Whether a placeholder certainly stands in one place only."""
        return len(re.findall(rb"\$0*%d(?!\d)" % (position + 1), self.sql)) == 1

    def mentions(self):
        """The names and literals in it."""
        return MentionFinder(self).find()

    cdef int check_row(self, row) except -1:
        if not isinstance(row, (list, tuple)):
            raise ProgrammingError(
                f"params must be a list, a tuple or a mapping, not {type(row).__name__}; for one value, write [value]"
            )
        cdef Py_ssize_t count = len(row)
        if count > MAX_PARAMS:
            raise ProgrammingError(
                f"a statement takes at most 65535 parameters, not {count}; send a list as one, with = any($1)"
            )
        # Outside a query, as in PREPARE or a function's body, $1 belongs to the SQL and takes no value from the caller.
        if count == self.params or self.params < 0 or (count == 0 and (self.kind != QUERY or self.is_script)):
            return 0
        message = f"the statement takes {self.params} parameter(s), but {count} were given"
        if count < self.params:
            message += f": ${count + 1} has no value"
        elif not self.params and (names := number_placeholders(self.sql)[1]):
            message = f"the statement has named placeholders, such as ${names[0]}, so params must be a mapping"
        elif not self.params and (found := OTHER_PLACEHOLDER(self.text)):
            message += f": placeholders are written $1, $2, not {found[0]}"
        raise ProgrammingError(message)

    cdef Statement for_mapping(self):
        if self.numbered is None:
            sql, names = number_placeholders(self.sql)
            if self.params > 0:
                cause = "$1 and $name cannot be mixed" if names else "$1, $2 take a list or tuple, and not a mapping"
                raise ProgrammingError(f"placeholders such as {cause}")
            if not names and (found := OTHER_PLACEHOLDER(self.without_literals)) and found[0] != "?":
                raise ProgrammingError(f"named placeholders are written $name, not {found[0]}")
            if len(names) > MAX_PARAMS:
                raise ProgrammingError(f"a statement takes at most 65535 parameters, not {len(names)}")
            numbered = new_statement(self.text, sql)
            numbered.names = names
            self.numbered = numbered
        return self.numbered

    cdef Statement with_numbers(self):
        """The statement as it is sent: with numbered placeholders, even if it was written with named ones."""
        return self.for_mapping() if not self.params and number_placeholders(self.sql)[1] else self

    cdef str with_literals(self, list literals):
        """The text with `literals` in place of its numbered placeholders."""
        cdef const char* at = past_blanks(self.sql)
        cdef const char* copied = self.sql
        cdef const char* end
        if self.params < 0:
            raise ProgrammingError("the statement has a literal with \\', whose end is in doubt; write it as E'...'")
        parts = []
        while at[0]:
            end = past_literal(at)
            if end == at and at[0] == c"$" and is_digit(at[1]):
                end = at + 1 + strspn(at + 1, "0123456789")
                if not (number := int((at + 1)[:end - at - 1])):
                    raise ProgrammingError("placeholders are numbered from $1")
                parts += [copied[:at - copied].decode(), " ", literals[number - 1], " "]
                copied = end
            elif end == at:
                end = max(past_name(at), at + 1)
            at = past_blanks(end)
        return "".join([*parts, copied.decode()])

    cdef tuple values_in(self, mapping):
        try:
            return tuple([mapping[name] for name in self.names])
        except KeyError:
            for name in self.names:
                if name not in mapping:
                    raise ProgrammingError(f"${name} has no value: params has no key {name!r}") from None
            raise


cdef tuple number_placeholders(bytes sql):
    """Returns the text with a number in place of each $name, and the names.

    Each number is padded with blanks, so that the positions in the server's errors match the original text.
    """
    cdef const char* at = past_blanks(sql)
    cdef const char* copied = sql
    cdef const char* end
    cdef list parts = []
    cdef dict numbers = {}
    while at[0]:
        end = past_literal(at)
        if end == at and at[0] == c"$" and starts_word(at[1]):
            end = past_word(at + 1, False)
            name = (at + 1)[:end - at - 1].decode()
            parts += [copied[:at - copied], (b"$%d" % numbers.setdefault(name, len(numbers) + 1)).ljust(len(name) + 1)]
            copied = end
        elif end == at:
            end = max(past_name(at), at + 1)
        at = past_blanks(end)
    return b"".join([*parts, <bytes>copied]), tuple(numbers)


cdef Statement new_statement(str text, bytes sql):
    cdef Statement statement = Statement.__new__(Statement)
    statement.text, statement.sql = text, sql
    statement.kind = UTILITY
    statement.ends = []
    statement.casts = {}
    statement.ascii = sql.isascii()
    if len(sql) > LONGEST_CACHED_SQL:
        statement.why_not_guarded = statement.why_not_kept = f"it is longer than {<int>LONGEST_CACHED_SQL} bytes"
    statement.label = b"-- " + sql[:LONGEST_LABEL].decode(errors="ignore").encode().translate(ONE_LINE)
    statement.verb = verb_of(sql)
    statement.gives_rows, statement.is_rowless = True, INSERT_VERB <= statement.verb <= MERGE_VERB
    statement.is_unseen = True
    statement.scan()
    statement.is_unseen &= statement.params >= 0
    statement.is_script = len(statement.ends) > 1 or (statement.params < 0 and b";" in sql)
    if statement.kind != QUERY or statement.is_script:
        statement.why_not_guarded = "it is not a single SELECT, INSERT, UPDATE, DELETE or MERGE"
    statement.can_be_guarded = statement.why_not_guarded is None
    if statement.has_naming_type and statement.has_literal:
        statement.why_not_kept = "a literal in it may be of a type such as regclass, and a plan would keep its OID"
    statement.gives_rows &= statement.kind == QUERY and statement.params >= 0
    statement.is_rowless &= statement.params >= 0
    statement.runs_code |= statement.params < 0
    if statement.prepares:  # as a DO may
        statement.stands_alone |= MAY_COMMIT(sql) is not None
        statement.prepares = MAY_PREPARE(sql) is not None
    if statement.kind != QUERY or statement.is_script or b"set_config" in sql.lower():
        statement.changes_session = CHANGES_SESSION(sql) is not None
        statement.sets_path = SETS_PATH(sql) is not None
        statement.sets_planning = SHAPES_PLANS(sql) is not None
    find_core(statement)
    return statement


cdef dict statements = {}
cdef Py_ssize_t kept_bytes = 0


cpdef Statement statement_for(text):
    """What the lexer finds in the text."""
    global kept_bytes
    cdef Statement statement = statements.get(text) if type(text) is str else None
    if statement is not None:
        return statement
    if not isinstance(text, str):
        raise ProgrammingError(f"sql must be a str, not {type(text).__name__}")
    text = str.__str__(text)
    if "\0" in text:
        raise ProgrammingError("sql cannot hold a NUL character")
    try:
        sql = text.removeprefix("\N{BYTE ORDER MARK}").encode()  # as editors on Windows save a script
    except UnicodeError:
        raise ProgrammingError("sql holds a lone surrogate, which UTF-8 cannot carry") from None
    statement = new_statement(text, sql)
    if len(statement.sql) <= LONGEST_CACHED_SQL:
        kept_bytes += statement.weight()
        if kept_bytes > MOST_KEPT_BYTES:
            kept_bytes = 0
            statements.clear()
        statements[statement.text] = statement
    return statement


cdef bint may_name_a_time(row) except -1:
    """Whether a parameter may be a word such as "now", which the server reads as its transaction's start time."""
    for value in row:
        if isinstance(value, str):
            if len(value) < 256 and MOVING_TIME(value.encode(errors="ignore")):
                return True
        elif isinstance(value, (list, tuple)) and may_name_a_time(value):
            return True
    return False


def split_statements(sql):
    """The statements in `sql`, each with any comments before it."""
    cdef Statement script = statement_for(sql)
    starts = [0] + [end + 1 for end in script.ends]
    return [script.sql[start:end].decode().strip() for start, end in zip(starts, script.ends)]


def tokens_of(str text):
    """The text's names, literals, numbers, placeholders, operators and punctuation, as they are written."""
    cdef bytes sql = text.encode()
    cdef const char* at = past_blanks(sql)
    cdef const char* end
    tokens = []
    while at[0]:
        if (end := past_literal(at)) == at and (end := past_name(at)) == at:
            if is_digit(at[0]) or at[0] == c"$":
                end = past_word(at)
                if is_digit(at[0]) and end[0] == c"." and end[1] != c".":
                    end = past_digits(end + 1)
            elif is_in_operator(at[0]):
                end = past_operator(at)
            else:
                end = at + 1 + (at[0] == c":" and at[1] in b":=" or at[0] == at[1] == c".")
        tokens.append(at[:end - at].decode())
        at = past_blanks(end)
    return tokens
