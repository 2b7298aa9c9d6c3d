# The first word of a statement, and the command tags that can answer it.

cdef enum:
    VERB_COUNT = 27

cdef uint64_t[VERB_COUNT] SPELLINGS
cdef int[VERB_COUNT] VERBS


cdef inline uint64_t spelling_at(const char* at) noexcept:
    """The word's last eight letters, in lower case, as a number."""
    cdef uint64_t letters = 0
    while starts_word(at[0]):
        letters = letters << 8 | <unsigned char>(at[0] | 0x20)
        at += 1
    return letters


cdef int list_verbs() except -1:
    plain = b"begin set reset close unlisten discard savepoint release deallocate declare do".split()
    verbs = {
        **dict.fromkeys((b"select", b"values", b"table"), <int>SELECT_VERB),
        **{word: FIRST_PLAIN_VERB + number for number, word in enumerate(plain)},
        b"commit": COMMIT_VERB, b"end": COMMIT_VERB, b"rollback": ROLLBACK_VERB, b"abort": ROLLBACK_VERB,
        b"insert": INSERT_VERB, b"update": UPDATE_VERB, b"delete": DELETE_VERB, b"merge": MERGE_VERB,
        b"with": WITH_VERB, b"fetch": FETCH_VERB, b"copy": COPY_VERB, b"show": SHOW_VERB, b"": NO_VERB,
    }
    for position, (word, verb) in enumerate(verbs.items()):
        SPELLINGS[position], VERBS[position] = spelling_at(word), verb
    return 0


list_verbs()


cdef Verb verb_of(const char* text) noexcept:
    cdef int position
    text = past_blanks(text)
    while text[0] in b"(;":
        text = past_blanks(text + 1)
    cdef uint64_t spelling = spelling_at(text)
    for position in range(VERB_COUNT):
        if SPELLINGS[position] == spelling:
            return <Verb>VERBS[position]
    return UNLISTED


cdef bint answers(Verb tag, Verb statement) noexcept:
    if statement == UNLISTED:
        return tag != NO_VERB
    if statement == WITH_VERB:
        return SELECT_VERB <= tag <= MERGE_VERB and tag != FETCH_VERB
    return tag == statement or (statement == COMMIT_VERB and tag == ROLLBACK_VERB)  # as in a failed transaction
