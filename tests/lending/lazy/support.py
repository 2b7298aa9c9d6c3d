"""The schema and the statements of the tests of lazy borrows."""

READ, DIVIDE, WRITE = "select note from t where id = $1", "select 1 / $1::int", "update t set note = $1 where id = 1"
SCHEMA = """create table t (id int primary key, note text); insert into t values (1, 'a'); create role member;
    grant all on t to member; create view clock as select current_timestamp as at; create sequence s;
    create view who as select current_user::text as name, coalesce(current_setting('app.who', true), '') as who;
    grant all on s, who, clock to member"""


def holds(pool):
    return pool.stats().in_use == 1
