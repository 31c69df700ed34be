import gc
import gzip
import io
import json
import os
import select
import shutil
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from urllib.parse import urlsplit

import pyarrow as pa
import pytest
from pyarrow import parquet

from popetl.connectors.file import lease
from popetl.connectors.file.location import folder_of
from popetl.connectors.file.source import FileSource
from popetl.model.endpoints import Connection, Endpoint
from popetl.model.errors import Locked, StepError
from tests.support.gate import Gate
from tests.support.s3 import endpoint_of, moto
from tests.support.systems.sqlite import Sqlite
from tests.support.workspace import eventually, public_data, thorough

MANIFEST = "etl/.t.csv.popetl.json"


@pytest.fixture
def s3(work, bucket):
    work.connect(s3=bucket.connection("etl"))
    return bucket


class Relay:
    """Passes requests to the test's store, but holds back or cuts off those from the `nth` that has `sign`."""

    def __init__(self, s3, sign, nth=1, *, cuts=False):
        parts = urlsplit(s3.options["endpoint"])
        if parts.scheme != "http":
            pytest.skip("requests cannot be seen through TLS")
        self._store, self._sign, self._left, self._cuts = (parts.hostname, parts.port), sign, nth, cuts
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.connection = s3.connection("etl", endpoint=f"http://127.0.0.1:{self._listener.getsockname()[1]}")
        self.reached, self.released = threading.Event(), threading.Event()
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=self._listener.accept()[:1], daemon=True).start()

    def _serve(self, client):
        with client, suppress(OSError), socket.create_connection(self._store) as store:
            while data := (ready := select.select([client, store], [], [])[0][0]).recv(1 << 20):
                if ready is client and self._sign in data:
                    self._left -= 1
                    if self._left <= 0:
                        self.reached.set()
                        if self._cuts or not self.released.wait(60):
                            return
                (store if ready is client else client).sendall(data)

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()


def claims(s3):
    return [key for key in s3.keys() if ".popetl-locks/" in key]  # noqa: SIM118


def expire_claims(s3):
    for key in claims(s3):
        s3.client.delete_object(Bucket=s3.name, Key=key)


@pytest.mark.thorough
def test_chinook_comes_back_equal(work, s3, sqlite, tmp_path):
    origin = Sqlite(f"sqlite:///{shutil.copy(public_data('chinook/Chinook_Sqlite.sqlite'), tmp_path)}")
    tables = origin.tables()
    work.connect(origin=origin).steps(
        *({"source": ["origin", table], "target": ["s3", f"{table}.parquet"]} for table in tables),
        *({"source": ["s3", f"{table}.parquet"], "target": ["sqlite", table]} for table in tables),
    )
    work.cli("run")
    assert s3.keys() == sorted(f"etl/{table}.parquet" for table in tables)
    assert sum(map(sqlite.count, tables)) == 15_607
    for table in tables:
        assert sqlite.all(table) == origin.all(table)


def test_every_format_is_read_in_slices(work, s3, sqlite, small_slices):
    rows = [(n, f"w{n}") for n in range(400)]
    names = ["t.csv", "t.tsv.gz", "t.jsonl", "t.jsonl.zst", "t.json.bz2", "t.xlsx", "t.parquet"]
    sqlite.make("items", "n INTEGER, word TEXT", rows)
    work.steps(*({"source": ["sqlite", "items"], "target": ["file", name]} for name in names)).cli("load")
    parquet.write_table(parquet.read_table(work.folder / "t.parquet"), work.folder / "t.parquet", row_group_size=50)
    for name in names:
        s3.put(f"etl/{name}", (work.folder / name).read_bytes())

    work.steps(*({"source": ["s3", name], "target": ["sqlite", f"t{at}"]} for at, name in enumerate(names)))
    work.cli("load", "--processes", 2)

    assert [sqlite.all(f"t{at}") for at in range(len(names))] == [rows] * len(names)


def test_a_glob_matches_what_it_would_in_a_local_folder(work, s3):
    names = ["a.csv", "b.csv", ".c.csv", "x/d.csv", "x/y/e.csv", "x/.y/f.csv", "z z/é+%.csv", "g.txt"]
    for name in names:
        s3.put(f"etl/in/{name}", work.write(f"in/{name}", f"name\n{name}\n").read_bytes())
    s3.put("etl/in-other/h.csv", b"name\nh\n")
    s3.put("etl/in/empty.csv/", b"")
    patterns = ["in/*.csv", "in/**/*.csv", "in/**", "*/*/?.csv", "in/[b-z]*/*.csv", "./in/.*.csv", "in/z z/é+%.csv"]
    work.steps(
        *(
            {"source": [connection, pattern], "target": ["file", f"{connection}{at}.out"]}
            for at, pattern in enumerate(patterns)
            for connection in ("s3", "file")
        )
    ).cli("load")
    for at in range(len(patterns)):
        assert work.read(f"s3{at}.out") == work.read(f"file{at}.out")
    assert work.read("s31.out").splitlines() == ["name", "a.csv", "b.csv", "x/d.csv", "x/y/e.csv", "z z/é+%.csv"]

    work.steps({"source": ["s3", "in/bb.csv"], "target": ["file", "t.csv"]})
    assert f"does not exist in s3://{s3.name}/etl; did you mean 'b.csv'?" in work.fails("load")
    for folder in ("in", "in/"):
        work.steps({"source": ["s3", folder], "target": ["file", "t.csv"]})
        assert "is a folder; name its files, as in in/*.csv" in work.fails("load")


def test_inc_and_seq_go_on_from_the_manifest(work, s3, sqlite):
    sqlite.make("items", "n INTEGER", [(10,), (20,)])
    step = {"source": ["sqlite", "items"], "inc": ["n"], "seq": ["id"]}
    work.steps({**step, "target": ["s3", "t.csv.gz"]}, {**step, "target": ["s3", "t.parquet"]}).cli("load")
    work.cli("load")
    sqlite.insert("items", [(30,)])
    shutil.rmtree(work.folder / ".popetl")
    work.cli("load")

    assert gzip.decompress(s3.get("etl/t.csv.gz")) == b"id,n\n1,10\n2,20\n3,30\n"
    assert parquet.read_table(io.BytesIO(s3.get("etl/t.parquet"))).to_pydict() == {"id": [1, 2, 3], "n": [10, 20, 30]}
    assert s3.keys() == ["etl/.t.csv.gz.popetl.json", "etl/.t.parquet.popetl.json", "etl/t.csv.gz", "etl/t.parquet"]
    manifest = json.loads(s3.get("etl/.t.parquet.popetl.json"))
    assert (manifest["version"], manifest["state"]["last_seq"], "pending" in manifest) == (1, 3, False)


def test_a_position_moves_although_the_bytes_stay(work, s3, sqlite):
    sqlite.make("items", "n INTEGER", [(10,)])
    work.steps({"source": ["sqlite", "items"], "target": ["s3", "t.csv"], "inc": ["n"]}).cli("load")
    s3.client.delete_object(Bucket=s3.name, Key=MANIFEST)
    work.cli("load", "--full-refresh")
    assert work.result("load")["rows_written"] == 0


@pytest.fixture
def large(work, s3):
    """An inc step that has run once, and whose next upload takes two parts. Gives the old and the new content."""
    old = b"n,text\n0,first\n"
    new = old + b"".join(b"%d,%s\n" % (n, b"x" * (1 << 20)) for n in range(1, 23))
    work.write("in.csv", old)
    work.steps({"source": ["file", "in.csv"], "target": ["s3", "t.csv"], "inc": ["n"]}).cli("load")
    work.write("in.csv", new)
    return old, new


@pytest.mark.parametrize("sent", [signal.SIGKILL, thorough(signal.SIGINT)])
def test_a_run_that_ends_in_mid_upload_leaves_the_old_object(work, s3, large, sent):
    with closing(Relay(s3, b"partNumber=1")) as relay:
        run = work.connect(s3=relay.connection).spawn("load", "--processes", 1)
        assert relay.reached.wait(60)
        run.send_signal(sent)
        time.sleep(0.5)
        relay.released.set()
        work.finish(run, -sent if sent == signal.SIGKILL else 128 + sent)
    assert (s3.get("etl/t.csv"), bool(claims(s3))) == (large[0], sent == signal.SIGKILL)

    expire_claims(s3)
    assert work.connect(s3=s3.connection("etl")).result("load")["rows_written"] == 22
    assert (s3.get("etl/t.csv") == large[1], s3.keys()) == (True, [MANIFEST, "etl/t.csv"])


def test_a_broken_upload_is_never_completed(work, s3, large, monkeypatch):
    monkeypatch.setattr("popetl.steps.loader.retrying._PAUSES", ())
    with closing(Relay(s3, b"partNumber=2", cuts=True)) as relay:
        assert "lost the connection 's3'" in work.connect(s3=relay.connection).fails("load", "--processes", 1)
        gc.collect()
    assert (s3.get("etl/t.csv"), claims(s3), len(s3.uploads())) == (large[0], [], 1)


@pytest.mark.parametrize(("sign", "nth", "written"), [("t.csv", 1, 1), (".t.csv.popetl.json", 2, 0)])
def test_a_run_killed_between_object_and_manifest_loads_each_row_once(work, s3, sign, nth, written):
    work.write("in.csv", "n\n1\n")
    work.steps({"source": ["file", "in.csv"], "target": ["s3", "t.csv"], "inc": ["n"]}).cli("load")
    work.write("in.csv", "n\n1\n2\n")
    with closing(Relay(s3, f"PUT /{s3.name}/etl/{sign} ".encode(), nth)) as relay:
        run = work.connect(s3=relay.connection).spawn("load")
        assert relay.reached.wait(60)
        run.kill()
        run.wait()
    assert "pending" in json.loads(s3.get(MANIFEST))

    expire_claims(s3)
    assert work.connect(s3=s3.connection("etl")).result("load")["rows_written"] == written
    assert s3.get("etl/t.csv") == b"n\n1\n2\n"


@pytest.fixture
def gate(work, s3, sqlite):
    made = Gate(work)
    sqlite.make("s", "n integer", [(1,), (2,)])
    work.steps({"source": ["sqlite", "s"], "target": ["s3", "t.csv"], "stt": {"n": {"f": "gate(2)"}}})
    made.close()
    return made


def test_a_second_run_exits_3_and_a_dead_runs_lock_runs_out(work, s3, gate, monkeypatch):
    run = work.spawn("load")
    gate.reached()
    assert "s3:t.csv is being written by another run" in work.fails("load", code=3)
    run.kill()
    run.wait()
    gate.open()
    work.fails("load", code=3)

    monkeypatch.setattr(lease, "LEASE_SECONDS", 4)
    work.cli("load", "--wait", 30)
    assert (s3.get("etl/t.csv"), claims(s3)) == (b"n\n1\n2\n", [])


def lock_of(s3):
    return folder_of(Connection("s3", "file", database=f"s3://{s3.name}"), s3.options).child("t.csv").lock("t.csv")


def test_a_living_run_keeps_its_lock(s3, monkeypatch):
    monkeypatch.setattr(lease, "LEASE_SECONDS", 4)
    with lock_of(s3):
        (claim,) = claims(s3)

        def written():
            return s3.client.head_object(Bucket=s3.name, Key=claim)["LastModified"].timestamp()

        first = written()
        eventually(lambda: time.sleep(0.2) or written() > first + lease.LEASE_SECONDS)
        with pytest.raises(Locked), lock_of(s3):
            pass


def test_runs_that_start_together_take_turns(s3):
    inside, crowds = [], []

    def take_turn(number):
        while True:
            with suppress(Locked), lock_of(s3):
                inside.append(number)
                time.sleep(0.2)
                crowds.append(len(inside))
                return inside.remove(number)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(take_turn, range(4)))
    assert crowds == [1] * 4


def test_a_run_that_may_have_lost_its_lock_publishes_nothing(work, s3, gate, monkeypatch):
    monkeypatch.setattr("popetl.steps.loader.retrying._PAUSES", ())

    def outlast_the_lease():
        gate.reached()
        monkeypatch.setattr(lease, "LEASE_SECONDS", 0.001)
        gate.open()

    threading.Thread(target=outlast_the_lease, daemon=True).start()
    assert "the lock on s3:t.csv ran out" in work.fails("load")
    assert s3.keys() == []


def test_an_object_that_changes_while_it_is_read_fails_the_step(work, s3):
    s3.put("etl/in.csv", b"n\n1\n2\n")
    work.steps({"source": ["s3", "in.csv"], "target": ["file", "t.csv"], "stt": {"n": {"t": "text"}}})
    with closing(Relay(s3, f"GET /{s3.name}/etl/in.csv ".encode(), 2)) as relay:
        run = work.connect(s3=relay.connection).spawn("load")
        assert relay.reached.wait(60)
        s3.put("etl/in.csv", b"n\n3\n4\n")
        relay.released.set()
        assert "etl/in.csv changed while it was being read" in work.finish(run, 1).err
    assert not (work.folder / "t.csv").exists()


@pytest.mark.parametrize("place", ["s3", "local"])
@pytest.mark.parametrize("extension", ["csv", "jsonl"])
def test_a_sources_version_changes_with_its_files_and_options(work, s3, place, extension):
    folder, put = (f"s3://{s3.name}", s3.put) if place == "s3" else (str(work.folder), work.write)

    def source(**options):
        connection = Connection("c", "file", database=folder)
        return FileSource(Endpoint(connection, f"*.{extension}", options={**s3.options, **options}))

    def save(name, n):
        put(f"{name}.{extension}", b"n\n%d\n" % n if extension == "csv" else b'{"n":%d}\n' % n)

    save("a", 1)
    first = source()
    versions = [first.version(), source(null="1").version()]
    assert source().version() == versions[0]
    time.sleep(0.02)  # a tick of the file system's clock
    for name in "ab":
        save(name, 2)
        versions.append(source().version())
    assert len(set(versions)) == 4
    with pytest.raises(StepError, match="changed while it was being read"):
        list(first.cut(first.schema().columns, 1)[0].batches())


def test_memory_does_not_grow_with_the_object(work, s3):
    peaks = []
    for mebibytes in (50, 300):
        packed = pa.compress((b"x" * 1023 + b"\n") * 1024, "zstd", asbytes=True)
        s3.put("etl/in.csv.zst", pa.compress(b"n\n", "zstd", asbytes=True) + packed * mebibytes)
        work.steps({"source": ["s3", "in.csv.zst"], "target": ["s3", "t.csv.zst"], "stt": {"n": {"t": "text"}}})
        peaks.append(work.peak_mib("load", "--processes", 1))
    with pa.input_stream(pa.py_buffer(s3.get("etl/t.csv.zst")), "zstd") as written:
        assert sum(map(len, iter(lambda: written.read(1 << 24), b""))) == (300 << 20) + 2
    assert peaks[1] - peaks[0] < 100


def test_keys_and_endpoint_may_come_from_the_environment(work, s3):
    names = {
        "endpoint": "AWS_ENDPOINT_URL",
        "region": "AWS_REGION",
        "access_key": "AWS_ACCESS_KEY_ID",
        "secret_key": "AWS_SECRET_ACCESS_KEY",
    }
    environment = {name: value for name, value in os.environ.items() if "AWS_ENDPOINT" not in name}
    work.write("in.csv", "n\n1\n")
    work.connect(s3=f"s3://{s3.name}/etl").steps({"source": ["file", "in.csv"], "target": ["s3", "t.csv"]})
    work.process("load", env=environment | {names[key]: value for key, value in s3.options.items()})
    assert s3.get("etl/t.csv") == b"n\n1\n"


@pytest.fixture
def fault(request, s3):
    """Changes to a connection, and the message that they must bring."""
    if request.param == "keys":
        # The shared store may be a moto that takes any keys. This one knows none.
        with moto(INITIAL_NO_AUTH_ACTION_COUNT="0") as url:
            wrong = {"endpoint": endpoint_of(url), "secret_key": "wr0ng/key", "session_token": "t0ken"}
            yield wrong, "connection 'lake' was refused"
    elif request.param == "endpoint":
        with socket.socket() as deaf:
            deaf.bind(("127.0.0.1", 0))
            yield {"endpoint": f"http://127.0.0.1:{deaf.getsockname()[1]}"}, "cannot connect to 'lake'"
    elif request.param == "bucket":
        yield {"folder": f"s3://{s3.name}-x/etl"}, f"cannot connect to 'lake': there is no bucket '{s3.name}-x'"
    else:
        yield {"access_key": None}, "cannot connect to 'lake': it needs both"


@pytest.mark.parametrize("fault", ["keys", "bucket", "endpoint", "half"], indirect=True)
def test_a_connection_that_cannot_work_is_named(work, s3, fault):
    changes, message = fault
    work.write("in.csv", "n\n1\n")
    work.connect(lake=s3.connection("etl", **changes)).steps(
        {"source": ["file", "in.csv"], "target": ["lake", "t.csv"]},
        {"source": ["lake", "in.csv"], "target": ["file", "t.csv"]},
    )
    started = time.monotonic()
    loaded, checked = work.cli("load", "--json", "-v", code=1), work.cli("validate", "--connect", code=None)
    assert time.monotonic() - started < 30
    assert [message in step["error"] for step in loaded.json["steps"]] == [True, True], loaded.text
    assert checked.code and message in checked.text
    for secret in ("wr0ng", "t0ken", s3.options["secret_key"]):
        assert secret not in loaded.text + checked.text


def test_keys_in_the_endpoint_are_refused_unseen(work, s3):
    work.connect(s3=s3.connection(endpoint=s3.options["endpoint"].replace("://", "://key:s3cr3t@")))
    error = work.steps({"source": ["s3", "in.csv"], "target": ["file", "t.csv"]}).fails("load", code=2)
    assert '"endpoint" must be an address with no keys' in error
    assert "s3cr3t" not in error
