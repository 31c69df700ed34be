"""A seeded handful of the soak's faults, and the proof that its judge can fail."""

import re
from contextlib import ExitStack
from functools import cache
from types import SimpleNamespace

import pytest

from tests.crash import faults
from tests.crash.faults import Disconnect, EndSessions, FillDisk, Kill, KillBefore, LoseCommitsAnswer, Terminate
from tests.crash.places import Broken
from tests.crash.trial import Setting, Trial, harmable_server
from tests.support.workspace import ROOT, thorough


@pytest.fixture
def trial(admin):
    with ExitStack() as started, ExitStack() as trials:

        def begin(setting, *, harms=False):
            def servers(kind):
                return started.enter_context(harmable_server(kind)) if harms else SimpleNamespace(url=admin(kind).url)

            return trials.enter_context(Trial(setting, 0, cache(servers))).begin()

        yield begin


def _named(value):
    return f"{value.target}-{value.mode}" if isinstance(value, Setting) else ""


@pytest.mark.parametrize(
    ("setting", "nights"),
    [
        (Setting("sqlite", "replace"), [(Kill, "move"), (FillDisk, "move"), (Terminate, "plan")]),
        (Setting("sqlite", "history", resumes=True), [(Kill, "publish"), (KillBefore, "commit")]),
        thorough(Setting("sqlite", "seq", "postgres", wal=True), [(Kill, "state"), (KillBefore, "tidy")]),
        thorough(Setting("postgres", "append"), [(LoseCommitsAnswer, "commit"), (Kill, "lock")]),
        (Setting("postgres", "inc_merge", "mysql"), [(EndSessions, "publish"), (Kill, "commit")]),
        (Setting("postgres", "window", "postgres", has_function=False), [(Disconnect, "move"), (Kill, "publish")]),
        thorough(Setting("postgres", "landing"), [(Terminate, "move"), (Kill, "publish")]),
        (Setting("mysql", "append"), [(LoseCommitsAnswer, "commit"), (Kill, "move")]),
        thorough(Setting("mysql", "inc", "sqlite"), [(Disconnect, "state"), (KillBefore, "tidy")]),
        thorough(Setting("mysql", "delete_missing", resumes=True), [(Kill, "move"), (Terminate, "move")]),
        thorough(Setting("mysql", "parent"), [(Kill, "publish")]),
        (Setting("sqlite", "refused_rows"), [(Kill, "state")]),
        (Setting("jsonl", "unfit_rows"), [(KillBefore, "commit")]),
        (Setting("csv", "inc"), [(KillBefore, "commit"), (FillDisk, "move"), (Kill, "state")]),
        thorough(Setting("parquet", "refresh", "sqlite"), [(Terminate, "move"), (KillBefore, "tidy")]),
        thorough(Setting("postgres", "merge", workers=True), [(faults.KillWorker, "move")]),
    ],
    ids=_named,
)
def test_a_fault_leaves_old_or_new_rows_and_the_next_run_succeeds(trial, setting, nights):
    begun = trial(setting)
    for kind, stage in nights:
        # A signal may come too late to be felt.
        assert any(begun.night(kind, stage, then=Kill) for _ in range(5)), f"{kind.__name__} never struck at {stage}"


def test_a_signal_that_comes_too_late_lets_the_run_report_its_success(trial):
    assert not trial(Setting("csv", "replace")).night(faults.TerminateBefore, "tidy", -2)


def test_what_a_run_cannot_drop_after_its_commit_is_swept(trial):
    assert trial(Setting("postgres", "replace", resumes=True)).night(EndSessions, "tidy", 0)


@pytest.mark.parametrize("kind", ["postgres", thorough("mysql")])
def test_a_server_that_crashes_or_runs_out_of_disk_loses_nothing(trial, kind):
    begun = trial(Setting(kind, "inc", resumes=True), harms=True)
    assert begun.night(faults.RestartServer, "publish", 0)
    assert begun.night(faults.FillServersDisk, "move", 0)


@pytest.mark.parametrize(
    ("sabotage", "setting", "night", "complaint"),
    [
        ("commit_the_delete", Setting("mysql", "replace"), None, "the watcher saw 0 rows"),
        thorough("write_the_file_in_place", Setting("csv", "replace"), None, "the watcher saw 0 rows"),
        ("commit_the_rows_before_the_position", Setting("sqlite", "inc"), (KillBefore, "state", 0), " 4 doubled"),
        ("trust_an_announced_position", Setting("csv", "inc"), (KillBefore, "commit", 0), "the new rows are lost"),
        ("forget_the_loads_id", Setting("postgres", "append"), (LoseCommitsAnswer, "commit", -1), " 24 doubled"),
        ("never_sweep", Setting("jsonl", "replace"), (KillBefore, "commit", 0), "something staged is left"),
    ],
    ids=lambda value: value if isinstance(value, str) and "_" in value else "",
)
def test_a_broken_protocol_is_caught(trial, sabotage, setting, night, complaint):
    """The very night that passes with the protocol whole."""
    begun = trial(setting)
    assert begun.night(*night or (KillBefore, "tidy", -1))
    begun.sabotage = sabotage
    with pytest.raises(Broken, match=complaint):
        begun.night(*night or (KillBefore, "tidy", -1))


def test_the_guarantees_name_tests_that_exist():
    named = re.findall(r"`([^`]*)::([^`]*)`", (ROOT / "docs/guarantees.md").read_text())
    assert len(named) > 20
    assert [name for file, name in named if f"\ndef {name}(" not in (ROOT / "tests" / file).read_text()] == []
