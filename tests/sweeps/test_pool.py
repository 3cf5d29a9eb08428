"""The pool, with real worker processes and tasks that need no torch."""

import os
import signal
import sys
import time

import pytest

from afed_lightning.sweeps import pool


class Heard:
    def __init__(self):
        self.rounds, self.ended = [], {}
        self.hooks = self.advance, self.end

    def advance(self, task, rounds):
        self.rounds.append((task, rounds))

    def end(self, task, failure):
        self.ended[task] = failure


def test_the_gpus_are_those_that_cuda_would_see(monkeypatch):
    for listed, expected in {"2,5": ["2", "5"], "": [], "-1": []}.items():
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", listed)
        assert pool.visible_gpus() == expected


def test_each_worker_sees_one_gpu_and_prints_to_its_log(tmp_path):
    def train(task, on_round):
        print("from a library", flush=True)
        on_round(1)
        return os.environ["CUDA_VISIBLE_DEVICES"]

    pool.run_in_workers(train, "ab", ["2", "5"], tmp_path, *(heard := Heard()).hooks)
    assert heard.ended == {"a": "2", "b": "5"}
    assert sorted(heard.rounds) == [("a", 1), ("b", 1)]
    assert (tmp_path / "worker-1.log").read_text() == "from a library\n"


@pytest.mark.skipif(os.name != "posix", reason="Windows gives no exit status")
def test_a_dead_worker_costs_only_its_own_task(tmp_path):
    def train(task, on_round):
        if task == "exits":
            os._exit(7)
        if task == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        while task == "beside" and not (tmp_path / "after").exists():
            time.sleep(0.01)
        (tmp_path / task).touch()

    pool.run_in_workers(
        train, ["beside", "exits", "killed", "after"], [None, None], tmp_path, *(heard := Heard()).hooks
    )
    assert (heard.ended["beside"], heard.ended["after"]) == (None, None)
    assert heard.ended["exits"] == "Its worker ended early (status 7); see logs/worker-1.log."
    assert "out of memory" in heard.ended["killed"]


def test_ctrl_c_lets_a_run_save_its_checkpoint_with_nothing_that_windows_lacks(tmp_path, monkeypatch):
    """There a signal to another process kills it, and a wait with no timeout cannot be interrupted."""

    def train(task, on_round):
        while not on_round(1):
            time.sleep(0.01)
        (tmp_path / f"{task}.checkpoint").touch()

    class Interrupted(Heard):
        def advance(self, task, rounds):
            raise KeyboardInterrupt

    def with_timeout(futures, timeout, *more):
        assert timeout <= 1
        return wait(futures, timeout, *more)

    def kill_only_once_saved(pid, number):
        assert (tmp_path / "first.checkpoint").exists()
        kill(pid, number)

    wait, kill = pool.wait, os.kill
    monkeypatch.setattr(pool, "wait", with_timeout)
    monkeypatch.setattr(os, "kill", kill_only_once_saved)
    for name in ("fork", "killpg", "setsid"):
        monkeypatch.delattr(os, name, raising=False)
    with pytest.raises(KeyboardInterrupt):
        pool.run_in_workers(train, ["first", "second"], [None], tmp_path, *Interrupted().hooks)
    assert [path.name for path in tmp_path.glob("*.checkpoint")] == ["first.checkpoint"]


def test_a_file_in_the_users_folder_does_not_stand_in_for_a_library(tmp_path, monkeypatch):
    (tmp_path / "random.py").write_text("raise SystemExit(3)")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [path for path in sys.path if path not in ("", ".")])
    pool.run_in_workers(lambda task, on_round: None, "a", [None], tmp_path, *(heard := Heard()).hooks)
    assert heard.ended == {"a": None}
