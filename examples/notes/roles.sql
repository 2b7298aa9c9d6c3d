-- Run once, as the role that owns the database. The site logs in as notes_site, which inherits no rights: a query that
-- runs outside using_settings() can see nothing.
create role notes_tenant;
create role notes_site login noinherit in role notes_tenant;
