"""What is asked of the primary and of a standby, so that a read on the standby is never stale, and never goes back.

1. After the call, FETCH reads the primary's position.
2. In front of the read, PROOF shows that the standby is a sound copy of that primary, and has come that far.
3. A standby can show a commit a moment before the primary does. So behind the read, WITNESS lists the transactions that
   were unfinished at the position, and that the standby has committed. The answer waits until the primary shows them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from pqpool._quoting import qualified

TURNS = 5  # how often the proof sleeps for a millisecond
MOST_WITNESSED = 10_000  # transactions
# The bytes at the start of a page of WAL, and of a file. The primary's position may be just past them.
PAGE_HEADER, FILE_HEADER = 24, 40
# The built-in settings that can change the answer of a read. $1 has the custom ones that reads have been seen to use.
SETTINGS = """TimeZone DateStyle IntervalStyle timezone_abbreviations search_path extra_float_digits bytea_output
    lc_monetary lc_numeric lc_time default_text_search_config standard_conforming_strings backslash_quote array_nulls
    transform_null_equals row_security xmlbinary xmloption quote_all_identifiers gin_fuzzy_search_limit""".split()  # noqa: SIM905
_ALIKE = ["the database", "the user", "the role", "the version of the collations", "the version of the collations"]

_LIKENESS = f"""array[@current_database()::@text, session_user::@text, current_user::@text,
    @pg_collation_actual_version(100), @pg_collation_actual_version(@to_regcollation('@"en_US"')),
    {", ".join(f"@current_setting('{name}')" for name in SETTINGS)}]
    || array(select nullif(@current_setting(name, true), '') from @unnest($1::@text[]) name)"""
_IDENTITY = f"""@pg_is_in_recovery(), (@pg_control_system()).system_identifier,
    @current_setting('transaction_isolation'), {_LIKENESS}"""

FETCH = qualified(f"""select {_IDENTITY}, (lsn - '0/0')::@int8, file_name, file_offset,
        @current_setting('wal_block_size')::@int4, @pg_current_snapshot()::@text
    from (select case when not @pg_is_in_recovery() then @pg_current_wal_insert_lsn() end offset 0) wal (lsn),
        @pg_walfile_name_offset(lsn)""")

# One open transaction can leave the primary's position unsent for many seconds. But a standby has also come far enough
# once it has seen the end of every transaction that the primary had.
_REPLAYED = "(@pg_last_wal_replay_lsn() - '0/0')::@int8"
_OLDEST = "@pg_snapshot_xmin(@pg_current_snapshot())::@text::@int8"
_TURN = f"when @pg_sleep(0.001) is null then false when {_REPLAYED} >= $2::@int8 then true "
# The control file can lag behind the timeline that is being received, which only a role with pg_read_all_stats sees.
_TIMELINE = """coalesce((select received_tli from @pg_stat_get_wal_receiver()), greatest(
    (@pg_control_checkpoint()).timeline_id, (@pg_control_recovery()).min_recovery_end_timeline))"""
PROOF = qualified(f"""select {_IDENTITY}, case when {_REPLAYED} >= $2::@int8 or {_OLDEST} >= $3::@int8 then true
    {_TURN * TURNS} else false end, {_REPLAYED}, {_OLDEST}, {_TIMELINE}""")

WITNESS = qualified(f"""select case when newest - $1::@int8 <= {MOST_WITNESSED} then array(
        select xid from (select @unnest($2::@int8[]) union all select @generate_series($1::@int8, newest - 1)) it (xid)
        where case when xid < newest then @pg_xact_status(xid::@text::@xid8) = 'committed' end) end
    from (select @pg_snapshot_xmax(@pg_current_snapshot())::@text::@int8 offset 0) standby (newest)""")


class Position(NamedTuple):
    """Where the primary was, at some time after `asked_at`."""

    asked_at: float
    custom_settings: tuple[str, ...]  # the names that `likeness` covers
    lsn: int
    next_xid: int  # it and all later transactions were unfinished
    running: frozenset[int] | None  # the earlier ones that were; None in an outline
    cluster: int
    timeline: int
    isolation: str
    likeness: list[str | None]

    def proof_parameters(self) -> tuple[str, str, str]:
        return as_array(self.custom_settings), str(self.lsn), str(self.next_xid)

    def witness_parameters(self) -> tuple[str, str]:
        return str(self.next_xid), as_array(self.running)

    def shows(self, committed: Sequence[int]) -> bool:
        assert self.running is not None
        return all(xid < self.next_xid and xid not in self.running for xid in committed)


class Proof(NamedTuple):
    is_in_recovery: bool
    cluster: int
    isolation: str
    likeness: list[str | None]
    has_come: bool
    lsn: int | None
    oldest_xid: int
    timeline: int

    def has_reached(self, position: Position) -> bool:
        return (self.lsn or 0) >= position.lsn or self.oldest_xid >= position.next_xid


def as_array(items: Any) -> str:
    """Of numbers, or of settings' names, which need no quotes."""
    return f"{{{','.join(map(str, items))}}}"


def position_from(row: Sequence[Any], asked_at: float, custom_settings: tuple[str, ...]) -> Position | str:
    """Or why no read may leave this primary."""
    is_in_recovery, cluster, isolation, likeness, lsn, file, offset, page, snapshot = row
    if is_in_recovery:
        return "the primary is itself a standby"
    if isolation == "serializable":
        return "the primary's default isolation level is SERIALIZABLE, which no standby has"
    lsn -= FILE_HEADER if offset == FILE_HEADER else PAGE_HEADER if offset % page == PAGE_HEADER else 0
    _, next_xid, running = snapshot.split(":")
    running = frozenset(map(int, filter(None, running.split(","))))
    timeline = int(file[:8], 16)
    return Position(asked_at, custom_settings, lsn, int(next_xid), running, cluster, timeline, isolation, likeness)


def outline(position: Position, earlier: Position | None) -> Position:
    """A small copy for a history of thousands. It is enough for a proof, but not for a witness."""
    likeness = earlier.likeness if earlier and earlier.likeness == position.likeness else position.likeness
    return position._replace(running=None, likeness=likeness)


def why_unsound(proof: Proof, position: Position) -> str | None:
    """Why the standby could give another answer than the primary, even at the same position."""
    if proof.cluster != position.cluster:
        return "it belongs to another cluster"
    if not proof.is_in_recovery:
        return "it is not in recovery, so it has been promoted or is a primary"
    if proof.timeline != position.timeline:
        return f"it follows timeline {proof.timeline}, and the primary is on {position.timeline}"
    if proof.isolation != "read committed":
        return "its default isolation level is not READ COMMITTED, and its pooler takes no other at connecting"
    if proof.likeness == position.likeness:
        return None
    names = [*_ALIKE, *SETTINGS, *position.custom_settings]
    pairs = zip(names, proof.likeness, position.likeness, strict=True)
    return f"{next(name for name, its, ours in pairs if its != ours)} is not the same there as on the primary"
