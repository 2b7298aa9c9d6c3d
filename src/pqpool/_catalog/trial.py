"""Has the server infer a statement's parameter types, and logs no error if it cannot.

Finding targets takes guesses that are meant to fail. A Parse that fails is an ERROR in the server's log, for a call
that succeeds. SQL's PREPARE infers the same types, and PL/pgSQL can catch its error.
"""

from collections.abc import Sequence

from pqpool._quoting import qualified, quote_literal

UNKNOWN_OID = 705
# The types' OIDs, with commas between; or a "!" and the SQLSTATE.
OUTCOME = b"select pg_catalog.current_setting('pqpool.trial')"
_BODY = qualified("""begin
    execute @format('prepare pqpool_trial (%s) as %s', @array_to_string(array[{}]::@oid[]::@regtype[], ','), {});
    perform @set_config('pqpool.trial', @array_to_string(parameter_types::@oid[], ','), true)
    from @pg_prepared_statements where name = 'pqpool_trial';
    deallocate pqpool_trial;
exception when syntax_error_or_access_rule_violation then
    perform @set_config('pqpool.trial', @concat('!', sqlstate), true);
end""")


def trial(sql: str, types: Sequence[int]) -> bytes:
    """A DO block that infers the parameter types of `sql`; OUTCOME reads the result. A type of 0 is to be inferred.

    `sql` must be a single query, as any statement after the first would be run.
    """
    listed = ",".join(str(oid or UNKNOWN_OID) for oid in types)
    return f"do {quote_literal(_BODY.format(listed, quote_literal(sql)))}".encode()
