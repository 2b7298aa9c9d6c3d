"""The tables that shared reads read."""

import pytest


@pytest.fixture(autouse=True)
def tables(admin):
    admin.execute("""create table t as select n as id, 'note-' || n as note from generate_series(0, 99) n;
        create table locked ()""")
