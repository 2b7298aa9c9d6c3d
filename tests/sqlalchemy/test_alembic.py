"""Alembic works on either kind of engine."""

import subprocess
import sysconfig

import pytest

from tests.sqlalchemy.support import url_of
from tests.support.helpers import PYTHON


@pytest.mark.parametrize("template", ["generic", "async"])
def test_alembic_generates_and_runs_a_migration(server, admin, tmp_path, template):
    def alembic(*arguments):
        # On free-threaded 3.14, a collection inside any greenlet frees the module that Alembic makes of env.py.
        prelude = "import gc; gc.disable(); " if sysconfig.get_config_var("Py_GIL_DISABLED") else ""
        program = f"{prelude}from alembic.config import main; main()"
        subprocess.run([*PYTHON, "-c", program, *arguments], cwd=tmp_path, check=True, capture_output=True)

    alembic("init", "-t", template, "migrations")
    env = tmp_path / "migrations/env.py"
    ours = f"""import sqlalchemy as sa
config.set_main_option("sqlalchemy.url", "{url_of(server)}")
target_metadata = sa.MetaData()
sa.Table("made", target_metadata, sa.Column("id", sa.Integer, primary_key=True), sa.Column("name", sa.Text, index=True))
"""
    env.write_text(env.read_text().replace("target_metadata = None", ours))
    alembic("revision", "--autogenerate")
    alembic("upgrade", "head")
    alembic("check")
    assert admin.query("table made").columns == ("id", "name")
    alembic("downgrade", "base")
    assert admin.query_value("select to_regclass('made')") is None
