"""`make soak`: seeded trials, until so many faults have struck."""

import argparse
import sys
import time
import traceback
from collections import Counter
from contextlib import ExitStack
from functools import cache
from itertools import count
from multiprocessing import get_context
from random import Random

from tests.crash.faults import FAULTS, Kill, Terminate
from tests.crash.model import MODES
from tests.crash.places import FORMATS
from tests.crash.running import STAGES
from tests.crash.trial import Setting, Trial, harmable_server
from tests.support.systems import CORE

_NIGHTS = 12
_PAIRS = [(target, mode) for mode in MODES for target in CORE]
_PAIRS += [("file", name) for name, mode in MODES.items() if mode.suits_files] * 2
Random(0).shuffle(_PAIRS)


def setting_of(seed):
    """Seeds that follow one another go through every mode on every system."""
    random, (target, mode) = Random(seed), _PAIRS[seed % len(_PAIRS)]
    workers = random.random() < 0.15
    return Setting(
        random.choice(FORMATS) if target == "file" else target,
        mode,
        source=random.choice(["csv", *CORE]),
        workers=workers,
        resumes=target != "file" and random.random() < 0.3,
        has_function=workers or random.random() < 0.6,
        wal=target == "sqlite" and random.random() < 0.3,
    )


def _try(trial):
    random, kinds = trial.random, list(filter(trial.begin().suits, FAULTS))
    # Starting workers takes ten times as long as the rest of a run.
    for _ in range(_NIGHTS // (2 if trial.setting.workers else 1)):
        (kind,), first = random.choices(kinds, [kind.weight for kind in kinds]), random.random() < 0.2
        if stages := trial.stages(kind, first=first):
            trial.night(kind, random.choice(stages), first=first, then=random.choice([None, Kill, Terminate]))


def _lane(seeds, reports):
    """Each has servers of its own to crash."""
    with ExitStack() as stack:
        servers = cache(lambda kind: stack.enter_context(harmable_server(kind)))
        for seed in iter(seeds.get, None):
            trial, failure = Trial(setting_of(seed), seed, servers), ""
            try:
                with trial:
                    _try(trial)
            except Exception as error:
                failure = "".join(traceback.format_exception(error, limit=-3))
            struck = [(type(fault).__name__, fault.stage, is_new) for fault, is_new in trial.struck]
            reports.put((seed, struck, trial.looks, failure))


def _table(pairs, rows, columns):
    counts = Counter(pairs)
    lines = [["", *columns, "all"]]
    lines += [[row, *(cells := [counts[row, column] for column in columns]), sum(cells)] for row in rows]
    return "\n".join(f"{line[0]:18}" + "".join(f"{cell:>9}" for cell in line[1:]) for line in lines)


def _summary(struck):
    faults, systems = [kind.__name__ for kind in FAULTS], [*CORE, "file"]
    tables = [
        _table([(fault, stage) for _, _, fault, stage, _ in struck], faults, STAGES),
        _table([(fault, system) for system, _, fault, _, _ in struck], faults, systems),
        _table([(mode, system) for system, mode, *_ in struck], MODES, systems),
        _table([(fault, "new" if is_new else "old") for _, _, fault, _, is_new in struck], faults, ["old", "new"]),
    ]
    return "\n\n".join(tables)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0, help="the first trial's; with --faults 1 --lanes 1, the only")
    parser.add_argument("--lanes", type=int, default=4, help="trials at once")
    given, context, began = parser.parse_args(), get_context("fork"), time.monotonic()
    seeds, reports, unused = context.SimpleQueue(), context.SimpleQueue(), count(given.seed)
    struck, looks, failed, busy = [], 0, [], given.lanes
    for _ in range(given.lanes):
        context.Process(target=_lane, args=(seeds, reports)).start()
        seeds.put(next(unused))
    while busy:
        seed, faults, seen, failure = reports.get()
        struck += [(*_PAIRS[seed % len(_PAIRS)], *fault) for fault in faults]
        looks += seen
        failed += [seed] * bool(failure)
        print(f"{len(struck):5} faults; seed {seed} {'FAILED' if failure else 'held'}: {setting_of(seed)}")
        print(failure, end="", flush=True)
        is_done = len(struck) >= given.faults or len(failed) >= min(given.faults, 20)
        seeds.put(None if is_done else next(unused))
        busy -= is_done
    print(f"\n{_summary(struck)}\n")
    print(f"{len(struck):,} faults struck in {time.monotonic() - began:.0f} s; the watcher looked {looks:,} times")
    sys.exit(f"these seeds failed: {failed}" if failed else 0)
