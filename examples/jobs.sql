create type transfer as (account text, amount numeric);

create table jobs (
    key      text primary key,
    transfer transfer not null,
    done     bool not null default false
);
create index on jobs (key) where not done;

create table ledger (job text not null, account text not null, amount numeric not null);
