"""What the tests behind a pooler share."""

TENANT = "select coalesce(current_setting('app.tenant', true), '')"
