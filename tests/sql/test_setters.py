import pytest

from pqpool._adapting import settings_set_by


@pytest.mark.parametrize(
    ("sql", "names"),
    [
        ("/* why */ SET SESSION app.Who TO 'a;b';", ["app.who"]),
        ('set "app"."who" = r', ["app.who"]),
        ("set time zone 'UTC'", ["timezone"]),
        ("reset role", ["role"]),
        ("select pg_catalog.set_config('app.a', 'x y', false), set_config($1, $2, false)", ["app.a", "app.given"]),
        ("set seed = 0.5", None),
        ("reset all", None),
        ("select set_config('app.' || 'a', '', false)", None),
        ("select set_config('app.a', f(), false)", None),
        ("select set_config('app.a', '', false) from t", None),
        ("select 'set role a'", None),
    ],
)
def test_only_a_statement_that_just_sets_gives_its_names(sql, names):
    assert settings_set_by(sql, [["app.given", 1]]) == names
