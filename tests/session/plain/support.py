"""Functions that leave a mark on their session, and a count of the resets that would wipe it."""

import time

MARK = "language plpgsql immutable as $$ begin perform set_config('app.mark', 'left', false); return {}; end $$"
TRUE, ONE = f"returns bool {MARK.format('true')}", f"returns int {MARK.format(1)}"
SCHEMA = f"""create schema front; create role member login; grant usage on schema front to member;
    create table t (id int, name text); insert into t values (1, 'a'), (2, 'b'); grant select on t to member;
    create function mark() {TRUE}"""
SETS = "set_config('app.mark', 'left', false)"
PARTITIONS = """create table p (id int) partition by list (id); create table middle partition of p default
    partition by list (id); create table leaf partition of middle for values in (1); insert into p values (1)"""


def resets_during(proxy, work):
    before = len(proxy.sent)
    work()
    time.sleep(0.02)
    return proxy.sent[before:].count(b"pqpool_reset_0")
