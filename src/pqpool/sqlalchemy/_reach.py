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
            from pg_proc p join pg_language l on l.oid = prolang where p.oid >= 16384 and proname = any(words)
            union all
            select pg_get_viewdef(oid), false from pg_class
            where oid >= 16384 and relkind = 'v' and relname = any(words)
        ) found
    ) select string_agg(source, ';'), bool_or(is_opaque) from reached"""

_WRITTEN = re.compile(
    r"\b(?:(?:insert|merge)\s+into|delete\s+from|truncate(?:\s+table)?|update(?=[^;]+\sset\s))\s+(?:only\s+)?(?!set\b)"
    r'(?:[\w"]+\.)?"?([\w%]+)'
).findall
_ACTS = re.compile(
    r"\b(notify\s|(pg_notify|nextval|setval|pg_(terminate|cancel)_backend|pg_logical_emit_message)\s*\("
    r"|create\s+(unlogged\s+)?(table|sequence|schema|extension|role)\s+(?!(if\s+not\s+exists\s+)?pg_temp\.))"
).search
_COMPUTES_A_NAME = re.compile(r"\bset_config\s*\((?!\s*'[^']*'(::text)?\s*,)|\bexecute\b[^;]*['$]\s*set\s").search


@dataclass(frozen=True)
class Reach:
    source: str
    is_opaque: bool  # a volatile function in another language, such as dblink's

    @classmethod
    async def of(cls, conn: driver.AnyConnection, sql: str) -> Reach:
        source, is_opaque = (await driver.execute(conn, SOURCES, [sql]))[0]
        return cls(source.lower(), is_opaque)

    def may_act_outside(self, temporary: Collection[str]) -> bool:
        """Of the session, whose relations have those names. It may do so only now and then."""
        return self.is_opaque or bool(_ACTS(self.source)) or any(t not in temporary for t in _WRITTEN(self.source))

    def may_build(self, temporary: Collection[str]) -> bool:
        return self.mentions("temp|temporary|pg_temp") or any(t in temporary for t in _WRITTEN(self.source))

    def may_compute_a_name(self) -> bool:
        """Of a setting. No view lists the custom ones, so only a known name can be read back."""
        return bool(_COMPUTES_A_NAME(self.source))

    def mentions(self, words: str) -> bool:
        return bool(re.search(rf"\b({words})\b", self.source))
