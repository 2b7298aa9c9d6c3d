"""What a statement may do that the server cannot show afterwards, by the source of all that it can reach."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass

from pqpool import driver

SOURCES = r"""with recursive reached (source, is_opaque) as (
        select $1::text collate "C", false
        union
        select found.* from reached, lateral (select array(
            select unnest(array[word[1], lower(word[1])])::name from regexp_matches(source, '\w+', 'g') word
        )) mentioned (words), lateral (
            select coalesce(pg_get_function_sqlbody(p.oid), prosrc),
                provolatile = 'v' and lanname not in ('sql', 'plpgsql')
                and coalesce(probin, '') !~ '/(uuid-ossp|pgcrypto|pg_trgm)$'
            from pg_proc p join pg_language l on l.oid = prolang where p.oid >= 16384 and proname = any(words)
            union all
            select pg_get_viewdef(oid), false from pg_class
            where oid >= 16384 and relkind = 'v' and relname = any(words)
            union all
            select regexp_replace(statement, '\mprepare\M', '', 'gi'), false from pg_prepared_statements
            where from_sql and name = any(words)
        ) found
    ) select string_agg(source, ';'), bool_or(is_opaque) from reached"""

_NAME = r'(?:[\w"]+\.)?"?([\w%]+)"?'
_WRITTEN = re.compile(
    r"\b(?:(?:(?:insert|merge)\s+into|delete\s+from|truncate(?:\s+table)?)\s+(?:only\s+)?|(?:next|set)val\s*\(\s*'*"
    rf"|update\s+(?:only\s+)?(?=\S+(?:\s+as)?(?:\s+\w+)?\s+set\s)){_NAME}"
).findall
_MADE_TEMPORARY = re.compile(rf"\btemp(?:orary)?\s+(?:table|sequence)\s+(?:if\s+not\s+exists\s+)?{_NAME}").findall
_ACTS = re.compile(
    r"\b(notify\s|(pg_notify|pg_(terminate|cancel)_backend|pg_logical_emit_message)\s*\("
    r"|create\s+(unlogged\s+)?(table|sequence|schema|extension|role)\s+(?!(if\s+not\s+exists\s+)?pg_temp\.))"
).search
_ONLY_DEFINES = re.compile(
    r"\s*create\s+(or\s+replace\s+)?((function|procedure)\s+pg_temp\."
    r"|temp(orary)?\s+(view\s|table\s(?![^;]*\bas[\s(]+(select|with|values|table|execute)\b)))"
).match
_COMPUTES_A_NAME = re.compile(r"\bset_config\s*\((?!\s*'[^']*'(::text)?\s*,)|\bexecute\b[^;]*['$]\s*set\s").search


@dataclass(frozen=True)
class Reach:
    source: str
    is_opaque: bool  # a volatile function in another language, such as dblink's

    @classmethod
    async def of(cls, conn: driver.AnyConnection, sql: str) -> Reach:
        if _ONLY_DEFINES(sql.lower()):  # what it names is not run
            return cls(sql.lower().partition("(")[0], False)
        # A parameter is as good as a literal, since its value is known.
        source, is_opaque = (await driver.execute(conn, SOURCES, [re.sub(r"\$\d+", "''", sql)]))[0]
        return cls(source.lower(), is_opaque)

    def made_temporary(self) -> list[str]:
        return _MADE_TEMPORARY(self.source)

    def may_act_outside(self, temporary: Collection[str]) -> bool:
        """Of the session, whose relations have those names. It may do so only now and then."""
        return self.is_opaque or bool(_ACTS(self.source)) or any(t not in temporary for t in _WRITTEN(self.source))

    def writes_to(self, relations: Collection[str]) -> bool:
        return any(name in relations for name in _WRITTEN(self.source))

    def may_compute_a_name(self) -> bool:
        """Of a setting. No view lists the custom ones, so only a known name can be read back."""
        return bool(_COMPUTES_A_NAME(self.source))

    def mentions(self, words: str) -> bool:
        return bool(re.search(rf"\b({words})\b", self.source))
