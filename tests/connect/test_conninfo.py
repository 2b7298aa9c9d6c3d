import pickle
import traceback
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pqpool import Conninfo, ConninfoError

URL = "postgresql://app:Xyzzy@db.test:6432/shop"
VALUES = {"user": "app", "password": "Xyzzy", "host": "db.test", "port": "6432", "dbname": "shop"}


@pytest.mark.parametrize(
    "text",
    [
        URL,
        *(
            URL.replace("postgresql", scheme)
            for scheme in ("postgres", "POSTGRES", "postgresql+asyncpg", "postgresql+psycopg2")
        ),
        *(
            form.format(URL)
            for form in (" {}", "{}\n", "{}\r\n", "\ufeff{}", '"{}"', "'{}'\n", "{}\xa0", "{}?", "{}?pgbouncer=true")
        ),
        "jdbc:postgresql://db.test:6432/shop?user=app&password=Xyzzy",
        "host=db.test port = 6432\r\n  user=app\tpassword='Xyzzy' dbname=shop\n",
    ],
)
def test_what_people_paste_reads_as_the_clean_form(text):
    assert Conninfo.parse(text) == VALUES


@pytest.mark.parametrize(
    ("query", "mode"),
    [
        ("ssl=require", "require"),
        ("ssl=true", "require"),
        ("ssl=verify-full", "verify-full"),
        ("ssl=false", "disable"),
        ("sslmode=verify-full&ssl=true", "verify-full"),
        ("ssl=false&sslmode=require", "require"),
        ("ssl=require&sslmode=disable", "require"),
    ],
)
def test_the_ssl_switch_never_weakens_tls(query, mode):
    assert Conninfo.parse(f"{URL}?{query}") == VALUES | {"sslmode": mode}


def test_it_is_an_immutable_value_that_hides_its_secrets():
    info = Conninfo.parse(URL + "?sslpassword=Xyzzy")
    other = info.replace(dbname="other", port=1, sslpassword=None)
    assert (info["dbname"], dict(other)) == ("shop", VALUES | {"dbname": "other", "port": "1"})
    assert len({info, Conninfo.parse(info), pickle.loads(pickle.dumps(info)), other}) == 2
    assert "db.test" in str(info)
    assert "Xyzzy" not in f"{info} {info!r} {info.items()} {info.values()}"
    with pytest.raises(TypeError):
        info["host"] = "x"
    with pytest.raises(AttributeError):
        info.host = "x"


@pytest.mark.parametrize("text", [URL + "?sslmod=require", "host=a sslmod=require", "password='x' sslmod=require"])
def test_an_unknown_key_is_named(text):
    with pytest.raises(ConninfoError, match="'sslmod'; did you mean 'sslmode'"):
        Conninfo.parse(text)
    with pytest.raises(ValueError, match="'hots'"):
        Conninfo().replace(hots="a")


def test_an_at_sign_in_a_query_value_is_no_mistake():
    assert Conninfo.parse("postgres://db.test/shop?user=app@tenant")["user"] == "app@tenant"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        *[
            (f"postgres://app:Xyz{odd}Plugh@db.test/shop", "percent-encode")
            for odd in ("@", "/", "%", "%00", "/?", "@?", "/?a=")
        ],
        ("postgres://app:Xyz@[::1/Plugh", "percent-encode"),
        ("postgres://app:XyzPlugh", "port must be a number"),
        ("postgres://db.test?password=Xyz&Plugh", "percent-encode"),
        ("postgres://db.test?password=Xyz&Plugh=1", "follows the password"),
        ("postgres://app:Xyz@db.test/shop\nPlugh", "several lines"),
        ("mysql://app:XyzPlugh@db.test", "must begin with postgres://"),
        ("DATABASE_URL=postgres://app:XyzPlugh@db.test", "only the URL"),
        ("dbname=postgres://app:XyzPlugh@db.test", "URL itself"),
        ("app:XyzPlugh@db.test/shop?a=b", "key=value"),
        ("password=Xyz Plugh", "single quotes"),
        ("password=Xyz Plugh=1", "follows the password"),
        ("password='Xyz Plugh", "single quotes"),
        ("host=db.test;password=XyzPlugh", "with spaces"),
        ("postgres://db.test:5432?user=app&password=Xyz@Plugh", "percent-encode"),
        ("postgres://db.test/shop&password=XyzPlugh", r"query with \?"),
        ("postgres://db.test/shop password=XyzPlugh", "query with|percent-encode"),
        ("postgres://db.test/shop?options=-cwork_mem=1MB&password=XyzPlugh", "options=value"),
        ("password='Xyz'Plugh=1", "follows the password"),
        ("user=app;pwd=XyzPlugh", "with spaces"),
        ("host=XyzPlugh@db.test", "percent-encode"),
        *[(f"postgres://app{colon}XyzPlugh@db.test/shop", "plain :") for colon in ("%3A", "%3a", "%253A", ";", " ")],
        ("postgres://app%3AXyzPlugh/shop", "no IPv6 address"),
        ("postgres:///app%3AXyzPlugh%40db.test", "two slashes"),
        ("password=Xyz\0Plugh", "NUL"),
        ("password=XyzPlugh" + " " * 70_000, "longer than"),
    ],
    ids=lambda value: value[:50],
)
def test_a_refusal_names_the_cause_and_no_piece_of_the_password(text, cause):
    with pytest.raises(ConninfoError, match=cause) as caught:
        Conninfo.parse(text)
    shown = "".join(traceback.format_exception(caught.value))
    assert ("Xyz" in shown, "Plugh" in shown, caught.value.__context__) == (False, False, None)


@given(st.text("@/%:?#&= '\\[],é", max_size=4))
def test_any_password_is_read_whole_or_refused_unshown(middle):
    password = f"Xyz{middle}Plugh"
    assert Conninfo.parse(f"postgres://app:{quote(password, safe='')}@db.test")["password"] == password
    try:
        info = Conninfo.parse(f"postgres://app:{password}@db.test/shop")
    except ConninfoError as error:
        shown = str(error)
    else:
        shown = str(info)
        assert (info["password"], info["host"]) == (password, "db.test")
    assert "Xyz" not in shown
    assert "Plugh" not in shown


def test_a_colon_can_still_be_part_of_a_users_name():
    for url in ("postgres://IAM%3Aapp:Xyzzy@db.test", "postgres://db.test?user=IAM%3Aapp"):
        assert Conninfo.parse(url)["user"] == "IAM:app"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("postgres://[::1", "IPv6"),
        ("postgres://app@[::1]5432/shop", "IPv6"),
        ("postgresql://host?zzz", "key=value"),
        ("postgresql://host/100%", "hex digits"),
    ],
)
def test_a_url_without_a_password_is_not_told_to_mend_one(text, cause):
    with pytest.raises(ConninfoError, match=cause) as caught:
        Conninfo.parse(text)
    assert "password" not in str(caught.value)
