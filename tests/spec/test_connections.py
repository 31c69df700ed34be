import uuid
from urllib.parse import quote, urlsplit

import pytest

from popetl.connectors import built_in
from popetl.spec.connections import read_connection
from tests.support.servers import free_port
from tests.support.workspace import ROOT

PASSWORD = "p@ss/w:rd%CANARY"
STEP = {"source": ["file", "in.csv"], "target": ["dw", "t"]}


@pytest.fixture(autouse=True)
def rows(work):
    work.write("in.csv", "a\n" + "1234567\n" * 1000)


@pytest.fixture(params=["postgres", "mysql"])
def account(request, new_database):
    db, user = new_database(request.param), f"u{uuid.uuid4().hex[:10]}"
    if db.kind == "postgres":
        db.run(f"CREATE USER {user} PASSWORD '{PASSWORD}'", f"GRANT ALL ON SCHEMA public TO {user}")
    else:
        db.run(f"CREATE USER {user} IDENTIFIED BY '{PASSWORD}'", f"GRANT ALL ON {db.name}.* TO {user}")
    yield db, user
    db.run(*[f"DROP OWNED BY {user}"] * (db.kind == "postgres"), f"DROP USER {user}")


def test_a_password_works_in_every_form_and_appears_nowhere(account, work, monkeypatch, small_slices):
    db, user = account
    port = urlsplit(db.url).port
    monkeypatch.setenv("SECRET", PASSWORD)
    forms = [
        (db.url_for(user, PASSWORD), 0),
        (db.url_for(user, quote(PASSWORD, safe="")), 0),
        (db.url_for(user, "${SECRET}"), 0),
        ({"type": db.kind, "url": f"host=127.0.0.1, port={port}, user={user}, passwd=${{SECRET}}, db={db.name}"}, 0),
        (db.url_for(user, PASSWORD + "x"), 1),
        (f"{db.kind}://{user}:{PASSWORD}@127.0.0.1:port/db", 2),
        (f"{db.kind}:/{user}:{PASSWORD}@127.0.0.1/db", 2),
    ]
    for at, (form, code) in enumerate(forms):
        work.settings["processes"] = 1 if at else 2
        outcome = (
            work.connect(dw=form).steps(STEP).cli("run", "-v", "--json", "--log-file", work.folder / "log", code=code)
        )
        assert "CANARY" not in outcome.text
    assert db.count("t") == 1000
    left = [path for path in work.folder.rglob("*") if path.is_file() and path.name != "popetl.json"]
    assert not [path for path in left if b"CANARY" in path.read_bytes()]


def test_a_missing_variable_matters_only_to_a_connection_in_use(work):
    work.connect(dw="sqlite:///${DW_NAME}.db", other="sqlite:///${OTHER_NAME:-other}.db")
    work.steps(STEP, {**STEP, "target": ["other", "t"]})
    assert "needs the variable DW_NAME" in work.fails("load", code=2)
    work.cli("load", "--target", "other")
    work.write(".env", "DW_NAME=named\n")
    work.cli("load")
    assert sorted(path.name for path in work.folder.glob("*.db")) == ["named.db", "other.db"]


def test_a_classic_connection_takes_its_type_from_its_name(work):
    work.settings["connections"] = {"sqlite2": "classic.db", "file": {"folder": ".", "delimiter": ",", "header": True}}
    work.steps({"SRC": ["File", "in.csv"], "Tar": ["sqlite2", "t"]}).cli("load")
    assert (work.folder / "classic.db").exists()


def test_validate_is_offline_unless_asked(work, postgres):
    work.connect(dw=postgres.url + "_missing").steps(STEP).cli("validate")
    assert "cannot connect to 'dw'" in work.fails("validate", "--connect")
    work.connect(dw=postgres).cli("validate", "--connect")


def test_include_and_exclude_pick_files(work):
    work.connect(dw="sqlite:///dw.db").steps(STEP)
    work.write("draft.steps.json", "not JSON")
    work.write("more.steps.yml", "- source: [file, in.csv]\n  target: [dw, more]\n")
    work.settings["exclude"] = ["draft*"]
    assert [step["name"] for step in work.cli("load", "--json").json["steps"]] == ["t", "more"]


def test_a_source_may_grant_single_columns(account, work):
    db, user = account
    db.make("s", "id integer, secret integer", [(1, 2)])
    db.run(*[f"REVOKE ALL ON {db.name}.* FROM {user}"] * (db.kind == "mysql"), f"GRANT SELECT (id) ON s TO {user}")
    work.connect(dw=db.url_for(user, PASSWORD))
    work.steps({"source": ["dw", "s"], "target": ["file", "out.csv"], "stt": {"id": {}}}).cli("load")
    assert work.read("out.csv") == "id\n1\n"


def unreachable(port):
    """Every server's forms of connection, aimed at a port of this machine on which nothing listens."""
    account = f"etl:{PASSWORD}@127.0.0.1:{port}"
    return {
        **{scheme: f"{scheme}://{account}/d" for scheme in ("redshift", "oracle", "vertica")},
        "mongo": f"mongodb://{account}/d?serverSelectionTimeoutMS=300",
        "oracle1": {"dsn": f"127.0.0.1:{port}/d", "user": "etl", "pass": PASSWORD},
        "vertica1": f"DRIVER=HPVertica;SERVER=127.0.0.1;DATABASE=d;PORT={port};UID=etl;PWD={{{PASSWORD};}}}}}};",
        "odbc": f"Driver={{PostgreSQL Unicode}};Server=127.0.0.1;Port={port};Database=d;Uid=etl;Pwd=${{SECRET}}",
        "sql": f"DRIVER={{No Such Driver}};SERVER=127.0.0.1,{port};DATABASE=d;UID=etl;PWD={PASSWORD}",
    }


@pytest.mark.parametrize("name", unreachable(0))
def test_an_unreachable_server_is_named_with_no_password(work, name, monkeypatch):
    monkeypatch.setenv("SECRET", PASSWORD)
    work.connect(**{name: unreachable(free_port())[name]}).steps({**STEP, "target": [name, "t"]}).cli("validate")
    said = work.cli("validate", "--connect", "-v", code=1).text
    assert f"cannot connect to '{name}'" in said
    assert "CANARY" not in said


@pytest.mark.parametrize("system", [system for system in built_in() if system.drivers], ids=lambda system: system.name)
def test_a_missing_driver_gives_an_extra_that_exists(work, system, monkeypatch):
    monkeypatch.setattr("popetl.connectors.find_spec", lambda module: None)
    error = work.connect(dw={"type": system.name, "database": "d"}).steps(STEP).fails("load", code=2)
    assert f'pip install ".[{system.name}]"' in error
    assert f"\n{system.name} =\n" in (ROOT / "setup.cfg").read_text()


@pytest.mark.parametrize(
    "written",
    [
        ["DRIVER={Microsoft Access Driver (*.mdb, *.accdb)};DBQ=%s", "old"],
        "DRIVER={Microsoft Access Driver (*.mdb)};DBQ=old/main.steps.mdb",
        "access:///old/main.steps.mdb",
    ],
)
def test_an_access_database_is_found_in_every_form(work, written):
    work.connect(access="access:///old/main.steps.mdb")
    (work.folder / "old").mkdir()
    work.steps({**STEP, "target": ["access", "t"]}).cli("load")
    work.connect(access=written).steps({"source": ["access", "t"], "target": ["file", "out.csv"]}).cli("load")
    assert work.read("out.csv") == work.read("in.csv")


def test_a_dry_run_shows_no_key_of_a_scripts_own_copy(work):
    credentials = "CREDENTIALS 'aws_access_key_id=CANARY;aws_secret_access_key=CANARY/+;token=CANARY=='"
    keys = "ACCESS_KEY_ID 'CANARY' SECRET_ACCESS_KEY $key"
    work.write("s.sql", f"COPY t FROM 's3://b/k' {credentials};\nCOPY t FROM 's3://b/k' {keys};")
    work.connect(db="redshift://u@127.0.0.1/d")
    said = work.cli("exec", "db", "s.sql", "--dry-run", "--json", "--param", "key=CANARY").text
    assert ("aws_access_key_id=***" in said, "CANARY" in said) == (True, False)


@pytest.mark.parametrize(
    ("written", "password"),
    [
        ("postgresql://u:12,ab/x?y=z@h/d", "12,ab/x?y=z"),
        ({"type": "mysql", "url": "host=h, user=u, passwd=a;dsn=b"}, "a"),
        ({"type": "sql", "url": "DRIVER={A B};Server=h;UID=u;PWD={a;}}=${SECRET}};"}, "a;}=}x;"),
        ("mongodb://u:a@b@h/d", "a@b"),
    ],
)
def test_a_password_is_not_taken_for_a_host(written, password, tmp_path):
    connection = read_connection("c", written, tmp_path, {"SECRET": "}x;"})
    assert (connection.host, connection.user, connection.password) == ("h", "u", password)


@pytest.mark.parametrize("written", ["s3://key:CANARY@b/p", {"type": "file", "folder": "s3://key:CANARY/+@b/p"}])
def test_keys_in_an_s3_address_are_refused(work, written):
    error = work.connect(dw=written).steps(STEP).fails("validate", code=2)
    assert ("access_key" in error, "CANARY" in error) == (True, False)
