"""What a fork server is asked after another has died, with stand-ins for the processes."""

import itertools
from types import SimpleNamespace

import pytest

from lightning_hpo.core.errors import SweepError
from lightning_hpo.runtime.server import Fork
from lightning_hpo.workers import launchers

SPAWNED = "spawned"


@pytest.fixture
def forker_with(monkeypatch):
    """Takes each server's fates: what becomes of it at "start", or when it imports a module.

    A launched process's `pid` is the modules that it finds imported.
    """
    forkers = []

    def make(*fates):
        waiting = itertools.chain(fates, itertools.repeat({}))

        class Server:
            def __init__(self, job):
                self.fates, self.fate, self.imported = next(waiting), None, []

            def ask(self, request):
                if not isinstance(request, Fork):
                    self.imported += request.modules
                    for name in request.modules or ["start"]:
                        self.fate = self.fate or self.fates.get(name)
                if self.fate in ("killed", "crashed"):
                    return None
                if isinstance(request, Fork):
                    assert self.fate != "unsafe"
                    return list(self.imported)
                return self.fate != "unsafe"

            def was_killed(self):
                return self.fate == "killed"

            def close(self):
                pass

        monkeypatch.setattr(launchers, "_Server", Server)
        spawned = SimpleNamespace(pid=SPAWNED, wait=None)
        monkeypatch.setattr(launchers, "_python", lambda *arguments, **streams: spawned)
        forkers.append(launchers.Forker(SimpleNamespace(is_survey=False)))
        return forkers[-1]

    yield make
    for forker in forkers:
        forker.close()


def launches_after_learning(forker, modules):
    found = []
    for module in modules:
        forker.learn([module], are_common=True)
        found.append(forker.launch(None).pid)
    return found


def test_a_replacement_that_is_unsafe_to_fork_is_not_forked(forker_with):
    forker = forker_with({"start": "killed"}, {"start": "unsafe"})
    assert launches_after_learning(forker, "ab") == [SPAWNED, SPAWNED]


def test_a_replacement_leaves_out_an_import_that_has_become_unsafe(forker_with):
    forker = forker_with({"c": "killed"}, {"b": "unsafe"})
    assert launches_after_learning(forker, "abcd") == [["a"], ["a", "b"], ["a"], ["a"]]


def test_a_kill_during_an_import_does_not_end_importing_ahead(forker_with):
    forker = forker_with({"b": "killed"}, {"a": "killed"})
    assert launches_after_learning(forker, "abc") == [["a"], ["a", "b"], ["a", "b", "c"]]


@pytest.mark.parametrize("fate", ["unsafe", "crashed"])
def test_an_import_that_spoils_the_server_is_left_to_the_trials(forker_with, fate):
    assert launches_after_learning(forker_with({"b": fate}), "abc") == [["a"]] * 3


def test_a_server_that_cannot_start_is_tried_twice(forker_with):
    crash = {"start": "crashed"}
    assert forker_with(crash).launch(None).pid == []
    with pytest.raises(SweepError, match="importing torch and Lightning failed"):
        forker_with(crash, crash).launch(None)
