"""psycopg_pool, in transactions and in autocommit."""

import psycopg_pool
from psycopg.rows import args_row, tuple_row
from psycopg.types.json import Jsonb

from bench.contenders.base import SIZE, Contender
from bench.contenders.statements import (
    AS_TENANT,
    DOCUMENTS,
    EVENT,
    FILE,
    INSERT,
    JOIN,
    LOOKUP,
    NOTES,
    PAGE,
    TPCB,
    Customer,
    CustomerData,
)


def percent_style(sql):
    return sql.replace("$1", "%s").replace("$2", "%s").replace("$3", "%s").replace("$4", "%s")


class Psycopg(Contender):
    name, autocommit = "psycopg_pool", False
    statements = tuple((percent_style(sql), names) for sql, names in TPCB)
    lookup_sql, join_sql, event_sql = map(percent_style, (LOOKUP, JOIN, EVENT))

    def open(self, url):
        self.pool = psycopg_pool.ConnectionPool(url, min_size=SIZE, kwargs={"autocommit": self.autocommit}, open=True)
        self.pool.wait()

    def close(self):
        self.pool.close()

    def one(self, n):
        with self.pool.connection() as conn:
            return conn.execute("select %s::int", [n]).fetchone()[0]

    block = one

    def nothing(self, n):
        with self.pool.connection():
            return n

    def tpcb(self, values):
        with self.pool.connection() as conn, conn.transaction():
            for sql, names in self.statements:
                conn.execute(sql, [values[name] for name in names])

    def fetch(self, sql):
        with self.pool.connection() as conn:
            return conn.execute(sql, binary=True).fetchall()

    def lookup(self, email):
        with self.pool.connection() as conn:
            return conn.execute(self.lookup_sql, [email]).fetchone()

    def three(self, emails):
        with self.pool.connection() as conn:
            return [conn.execute(self.lookup_sql, [email]).fetchone() for email in emails]

    def tenant(self, name):
        with self.pool.connection() as conn, conn.transaction():
            conn.execute(percent_style(AS_TENANT.format(True)), [name])
            return conn.execute(NOTES).fetchall()

    def rows(self, sql, value, make=tuple_row):
        with self.pool.connection() as conn:
            return conn.cursor(row_factory=make, binary=True).execute(percent_style(sql), [value]).fetchall()

    def structs(self, count):
        return self.rows(PAGE, count, args_row(Customer))

    def dataclasses(self, count):
        return self.rows(PAGE, count, args_row(CustomerData))

    def documents(self, count):
        return self.rows(DOCUMENTS, count)

    def file(self, key):
        return self.rows(FILE, key)[0][0]

    def insert(self, values):
        with self.pool.connection() as conn:
            conn.execute(self.event_sql, [*values[:2], Jsonb(values[2])])

    def start(self, n):
        with psycopg_pool.ConnectionPool(self.url, min_size=SIZE, open=True) as pool:
            pool.wait()
            with pool.connection() as conn:
                return conn.execute("select %s::int", [n]).fetchone()[0]

    def join(self, email):
        with self.pool.connection() as conn:
            return conn.execute(self.join_sql, [email]).fetchall()

    def many(self, rows):
        with self.pool.connection() as conn:
            conn.cursor().executemany(percent_style(INSERT), rows)

    def copy(self, rows):
        with self.pool.connection() as conn, conn.cursor().copy("copy sink from stdin") as copy:
            for row in rows:
                copy.write_row(row)


class PsycopgAutocommit(Psycopg):
    name, autocommit = "psycopg_pool, autocommit", True
