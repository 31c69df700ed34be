"""A pipeline's `transform` and `emr-streaming`."""

import gzip
import os
import random
import signal
import tempfile
from pathlib import Path

import pytest

from tests.support.pipelines import command, local, pipeline
from tests.support.workspace import eventually, thorough

KEEP = command("cat INPUT1_STAGING_DIR/* > kept")
# It and a child of its own note their ids, and wait.
LINGER = "sleep 300 & echo $$ $! > ids.$$; mv ids.$$ ids; wait"


def streaming(mapper, reducer=None):
    return {"type": "emr-streaming", "mapper": mapper, "reducer": reducer}


def is_running(process_id):
    try:
        return Path(f"/proc/{process_id}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def test_inputs_and_outputs_are_folders(work):
    work.write("a.tsv", "a\n")
    work.write("b.tsv", "b\n")
    pipeline(
        work,
        local("a.tsv", name="one"),
        local("b.tsv", name="two"),
        command(
            "cd $INPUT1_STAGING_DIR; mv x/* $OUTPUT1_STAGING_DIR/left; cp -r y $OUTPUT1_STAGING_DIR/right",
            input_node={"one": "x", "two": "y"},
            output_node=["left", "right"],
        ),
        command("cd INPUT1_STAGING_DIR; find . -type f | sort > $OLDPWD/all"),
        command("cd INPUT1_STAGING_DIR; find . -type f > $OLDPWD/right", input_node={"right": "z"}),
        command("echo changed >> INPUT1_STAGING_DIR/a.tsv", input_node="one"),
        KEEP | {"input_node": "one"},
    ).cli("run")
    found = [work.read(name) for name in ("all", "right", "kept", "a.tsv")]
    assert found == ["./left/a.tsv\n./right/y/b.tsv\n", "./z/y/b.tsv\n", "a\n", "a\n"]


def test_arguments_reach_a_script_as_they_are(work):
    # It is not executable.
    work.write(
        "my script", '#!/usr/bin/env sh\nprintf "%s\\n" "$INPUT1_STAGING_DIR" "$OUTPUT1_STAGING_DIR" "$@" > seen'
    )
    odd = ["a b; touch hacked", "$(touch hacked)", "$HOME", "${day}", "*", "", "MY_INPUT1_STAGING_DIR"]
    named = ["-i=INPUT1_STAGING_DIR", "${OUTPUT1_STAGING_DIR}/x", "$INPUT1_STAGING_DIR", "-oOUTPUT1_STAGING_DIR"]
    step = {"type": "transform", "script": "my script", "script_arguments": [*named, 4, {"top": 1.50}, *odd]}
    pipeline(work, step).cli("run", "--param", "day=$(touch hacked)")
    source, target, *seen = work.read("seen").splitlines()
    assert seen == [f"-i={source}", f"{target}/x", source, f"-o{target}", "4", "--top=1.5", *odd]
    assert not (work.folder / "hacked").exists()


def test_a_command_gets_the_folders_and_no_other_value(work):
    work.write("in/$(touch hacked)", "a\n")
    lines = [
        'echo $INPUT1_STAGING_DIR "INPUT1_STAGING_DIR" ${INPUT1_STAGING_DIR} "$1" $day > seen',
        """awk 'BEGIN { print ENVIRON["INPUT1_STAGING_DIR"] }' >> seen""",
    ]
    step = command("\n".join(lines), script_arguments="INPUT1_STAGING_DIR")
    pipeline(work, local("in"), step).cli("run", "--param", "day=; touch hacked")
    seen = work.read("seen").split()
    assert (len(seen), len(set(seen)), seen[0][0], (work.folder / "hacked").exists()) == (5, 1, "/", False)


def test_a_command_is_refused_folders_that_a_shell_would_split(work, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(work.folder / "my files"))
    assert "set TMPDIR" in pipeline(work, command("true")).fails("run", code=2)


def test_no_password_reaches_a_program_or_comes_back_from_it(work, monkeypatch):
    variables = {"PASS": "s3/cr3t", "URL": "mysql://u:0ther%2F@127.0.0.1/d", "PLAIN": "/usr/lib/postgres/bin"}
    for name, value in variables.items():
        monkeypatch.setenv(f"TEST_{name}", value)
    work.connect(a="postgresql://u:${TEST_PASS}@127.0.0.1/d", b="${TEST_URL}", c="postgresql://u:postgres@127.0.0.1/d")
    work.write("known", "s3/cr3t")
    error = pipeline(work, command("env | grep ^TEST_ > seen; cat known; exit 1")).fails("run")
    assert (work.read("seen"), "cr3t" in error, "***" in error) == ("TEST_PLAIN=/usr/lib/postgres/bin\n", False, True)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (command("seq 100000; echo last >&2; exit 3"), "the command ended with status 3; its output ends:\n  99982\n"),
        (command("kill -9 $$"), "the command was ended by signal 9, and printed nothing"),
        (
            streaming("echo bad line >&2; exit 4"),
            "on p.extract-local/in, the mapper ended with status 4; its output ends:\n  bad line",
        ),
        (streaming("cat", "echo bad key >&2; exit 5"), "the reducer ended with status 5; its output ends:\n  bad key"),
    ],
)
def test_a_program_that_fails_shows_the_end_of_its_output(work, scratch, step, message):
    work.write("in", "line\n" * 100_000)
    steps = pipeline(work, local("in"), step, KEEP).cli("run", "--json", code=1).json["steps"]
    assert [step["status"] for step in steps] == ["success", "error", "skipped"]
    assert message in steps[1]["error"]
    assert list(scratch.iterdir()) == []


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("ln -s INPUT1_STAGING_DIR/in OUTPUT1_STAGING_DIR/x", "OUTPUT1_STAGING_DIR/x/in is a pipe, or links to"),
        ("ln -s . OUTPUT1_STAGING_DIR/again", "OUTPUT1_STAGING_DIR/again is a pipe, or links to"),
        ("rmdir OUTPUT1_STAGING_DIR/x", "the command has removed OUTPUT1_STAGING_DIR/x"),
    ],
)
def test_output_that_would_lose_or_repeat_rows_fails_its_step(work, line, message):
    work.write("in", "a\n")
    assert message in pipeline(work, local("in"), command(line, output="x"), KEEP).fails("run")
    assert not (work.folder / "kept").exists()


def test_a_step_leaves_no_process_behind(work):
    pipeline(work, command("sleep 300 & echo $! > ids")).cli("run")
    eventually(lambda: not is_running(work.read("ids").strip()))


@pytest.mark.parametrize(
    ("where", "stop"),
    [
        ("transform", signal.SIGKILL),
        ("transform", signal.SIGINT),
        *(thorough(where, stop) for where in ("workers", "cluster") for stop in (signal.SIGKILL, signal.SIGTERM)),
    ],
)
def test_a_stopped_run_leaves_no_process_and_the_next_no_file(work, scratch, request, where, stop):
    work.write("in/1", "a\n")
    work.write("in/2", "b\n")
    work.settings["processes"] = 2
    if where == "cluster":
        work.settings["scheduler"] = request.getfixturevalue("cluster").scheduler_address
    run = pipeline(work, local("in"), command(LINGER) if where == "transform" else streaming(LINGER)).spawn("run")
    eventually((work.folder / "ids").exists)
    ids = work.read("ids").split()
    pipeline(work, local("in")).cli("run")
    assert all(map(is_running, ids))
    assert len(list(scratch.glob("popetl-*/p.extract-local/*"))) == 2
    run.send_signal(stop)
    work.finish(run, -stop if stop == signal.SIGKILL else 128 + stop)
    eventually(lambda: not any(map(is_running, ids)))
    work.cli("run")
    assert list(scratch.glob("popetl-*")) == []


def test_a_temporary_folder_that_outlives_its_lock_is_swept(work, scratch):
    (scratch / "popetl-scratch-0123456789abcdef-files/left").mkdir(parents=True)
    pipeline(work, command("true")).cli("run")
    assert list(scratch.iterdir()) == []


@pytest.fixture
def lines(work, monkeypatch):
    """Written to files that become several splits. Gives them as a reducer must get them."""
    monkeypatch.setenv("POPETL_SLICE_BYTES", "4000")
    chance, keys = random.Random(1), [b"a", b"a b", b"a\x01", b"B", b"", b"10", b"9", "é".encode(), b"\xff", b'"']
    made = [chance.choice(keys) + chance.choice([b"", b"\t%d" % chance.randrange(99), b"\tx\ty"]) for _ in range(4000)]
    work.write("in/1", b"\xef\xbb\xbf" + b"\r\n".join(made[:3000]) + b"\r\n")
    work.write("in/2.gz", gzip.compress(b"\n".join([*made[3000:], b"last"])))
    work.write("in/3", "")
    return b"".join(line + b"\n" for line in sorted([*made, b"last"], key=lambda line: line.partition(b"\t")[0]))


def mapped_by(work, *flags, **keys):
    """The reducer's input, the ids of the processes that ran mappers, and what the run printed."""
    (work.folder / "parents").unlink(missing_ok=True)
    ran = pipeline(work, local("in"), streaming("echo $PPID >> parents; cat", "cat"), KEEP, **keys).cli("run", *flags)
    return (work.folder / "kept").read_bytes(), set(map(int, work.read("parents").split())), ran.text


def test_streaming_gives_one_result_on_any_workers(work, lines, cluster):
    kept, parents, _ = mapped_by(work, "--processes", 2)
    assert (kept, len(parents - {os.getpid()})) == (lines, 2)
    assert len(work.read("parents").split()) > 4
    assert mapped_by(work, "--processes", 2, emr_cluster_config={"num_instances": 1})[:2] == (lines, {os.getpid()})
    kept, parents, said = mapped_by(work, "--scheduler", cluster.scheduler_address)
    assert (kept, "4,001 lines mapped on the cluster, 4,001 staged" in said) == (lines, True)
    assert parents <= {worker.pid for worker in cluster.workers.values()}
    parents = mapped_by(work, "--scheduler", cluster.scheduler_address, emr_cluster_config={"num_instances": 1})[1]
    assert len(parents) == 1


def test_streaming_stays_here_if_the_cluster_sees_other_files(work, lines, cluster, monkeypatch):
    # This path means another folder to each process.
    monkeypatch.chdir(work.folder)
    monkeypatch.setattr(tempfile, "tempdir", "/proc/self/cwd")
    kept, parents, said = mapped_by(work, "--scheduler", cluster.scheduler_address, "--processes", 1)
    assert (kept, parents) == (lines, {os.getpid()})
    assert "it runs on this machine, as a worker of the cluster does not share the folder" in said


@pytest.mark.parametrize("where", ["here", "cluster"])
def test_streaming_sorts_more_than_fits_in_its_memory(work, scratch, monkeypatch, request, where):
    if where == "cluster":
        work.settings["scheduler"] = request.getfixturevalue("cluster").scheduler_address
    monkeypatch.setenv("POPETL_SCRATCH_MEMORY", "200KB")
    rows = [f"{number * 7919 % 1009}\t{number:040}\n" for number in range(30_000)]
    work.write("in", "".join(rows))
    # A pipe holds little, so by now the sort has had to put most of the lines somewhere.
    mapper = f"cat; cat {scratch}/popetl-*/*+{'cluster' if where == 'cluster' else 'work'}/sort* | wc -c > spilled"
    pipeline(work, local("in"), streaming(mapper), KEEP).cli("run")
    assert work.read("kept") == "".join(sorted(rows, key=lambda row: row.partition("\t")[0]))
    assert int(work.read("spilled")) > 800_000


def test_programs_of_streaming_may_take_arguments_and_stop_reading(work):
    work.write("in", "line\n" * 100_000)
    work.write("name.sh", 'yes "$1 ${mapreduce_map_input_file##*/}" | head -n 100000')
    pipeline(work, local("in"), streaming("name.sh 'read from'", "head -n 1"), KEEP).cli("run")
    assert work.read("kept") == "read from in\n"
