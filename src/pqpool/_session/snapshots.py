"""Finds out whether a transaction's snapshot hides a change to the catalog.

A parse sees the catalog as it is, but under REPEATABLE READ a guard reads its tables as they were at the transaction's
first query. Two things still show. A row that has since been deleted or replaced has a recent `xmax`. And the
statistics count each entry that an index scan reads, whether or not its row can be seen. So a scan must read just as
many entries as it finds rows without such an `xmax`. Whatever else upsets that has the statement parsed afresh, as
does a dead entry on a standby until the primary has vacuumed it.
"""

from __future__ import annotations

from typing import NamedTuple

from pqpool._quoting import qualified

READS_COMMITTED = qualified("@current_setting('transaction_isolation') = 'read committed'")
# If one that ended before the snapshot has left a row that can be seen, it was rolled back.
_IS_CURRENT = "xmax = '0' or @age(xmax) > @age(@pg_snapshot_xmin(@pg_current_snapshot())::@xid)"


class Scan(NamedTuple):
    table: str
    index_name: str
    key: str
    bound: str  # with a subquery, whose value the planner cannot know

    def shows_all(self, values: str = "") -> str:
        """A check, given SQL for the values of the bound. It also fails if the index is not scanned, or not counted.

        A limit that the planner cannot know either has it prefer the index, for the sake of the order.
        """
        index = f"'@{self.index_name}'::@regclass"
        scans, entries = f"@pg_stat_get_xact_numscans({index})", f"@pg_stat_get_xact_tuples_returned({index})"
        rows = f"""select @count(*) from (select xmax from @{self.table} where {self.key} {self.bound}
            order by {self.key} limit (select null::@int8)) found where {_IS_CURRENT}"""
        return qualified(f"{scans} < case when {entries} + ({rows}) = {entries} then {scans} end").format(values)


_OWN, _ALL, _AMONG = ">= (select @own::@oid)", ">= (select 0::@oid)", "= any((select {})::@oid[])"
CASTS = Scan("pg_cast", "pg_cast_oid_index", "oid", _OWN)
OPERATORS = Scan("pg_operator", "pg_operator_oid_index", "oid", _OWN)
FUNCTIONS = Scan("pg_proc", "pg_proc_proname_args_nsp_index", "proname", "= any((select {})::@name[])")
FIELDS = Scan("pg_attribute", "pg_attribute_relid_attnum_index", "attrelid", _AMONG)
CHECKS = Scan("pg_constraint", "pg_constraint_contypid_index", "contypid", _AMONG)
CONFIGURATIONS = Scan("pg_ts_config", "pg_ts_config_oid_index", "oid", _ALL)
DICTIONARIES = Scan("pg_ts_dict", "pg_ts_dict_oid_index", "oid", _ALL)
MAPPINGS = Scan(
    "pg_ts_config_map",
    "pg_ts_config_map_index",
    "mapcfg",
    "= any(array(select oid from @pg_ts_config where cfgname = any({})))",
)
