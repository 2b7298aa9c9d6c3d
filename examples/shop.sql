create role shop login;

create table orders (
    id     int generated always as identity primary key,
    tenant text not null default current_setting('shop.tenant') check (tenant <> ''),
    item   text not null
);
alter table orders enable row level security;
create policy own_rows on orders using (tenant = current_setting('shop.tenant', true));
grant select, insert on orders to shop;
