"""Locks between real processes, on a filesystem with `flock` and on a simulated one without."""

import errno
import fcntl
import logging
import os
import signal
import socket
import time
from contextlib import contextmanager

import filelock
import pytest
from support import fork_process, run_train, wait_until, write_corpus

from f5_lightning import locks
from f5_lightning.cli.main import main
from f5_lightning.data.mel_store import LOCK_FILE

pytestmark = pytest.mark.slow


def disable_flock(monkeypatch, error_number=errno.ENOSYS):
    def raise_unsupported(*_):
        raise OSError(error_number, os.strerror(error_number))

    monkeypatch.setattr(fcntl, "flock", raise_unsupported)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 1.0)
    monkeypatch.setattr(locks, "POLL_SECONDS", 0.02)


@contextmanager
def hold_lock_on_other_node(path, tmp_path):
    """Yield a process that holds the lock `path` under another host name, so that its PID cannot be checked."""
    ready_path = tmp_path / "ready"

    def hold_lock_until_killed():
        socket.gethostname = lambda: "other-node"
        with locks.hold_lock(path, "nothing"):
            ready_path.touch()
            time.sleep(60)

    path.parent.mkdir(parents=True, exist_ok=True)
    with fork_process(hold_lock_until_killed) as process:
        wait_until(ready_path.exists)
        ready_path.unlink()
        yield process


@pytest.mark.parametrize("error_number", [None, errno.ENOSYS, errno.ENOLCK], ids=["flock", "ENOSYS", "ENOLCK"])
def test_a_lock_lasts_as_long_as_its_holder(tmp_path, monkeypatch, error_number):
    if error_number:
        disable_flock(monkeypatch, error_number)
    path = tmp_path / "lock"
    with hold_lock_on_other_node(path, tmp_path) as holder:
        with pytest.raises(filelock.Timeout), locks.hold_lock(path, "the holder", timeout_seconds=0):
            pass
        assert holder.is_alive()
    with locks.hold_lock(path, "the holder", timeout_seconds=0):
        assert holder.exitcode == -signal.SIGKILL
    assert not list(tmp_path.glob("*.lease"))


def test_a_blocked_process_logs_its_reason_and_an_unblocked_one_does_not(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(locks, "wait_log", logging.getLogger(__name__))
    caplog.set_level(logging.INFO)
    path = tmp_path / "lock"
    with locks.hold_lock(path, "nobody"):
        pass
    with (
        hold_lock_on_other_node(path, tmp_path),
        pytest.raises(filelock.Timeout),
        locks.hold_lock(path, "the holder", 0.1),
    ):
        pass
    assert caplog.messages == ["Waiting for the holder."]


def test_a_suspended_holder_exits_once_its_lease_is_taken_over(tmp_path, monkeypatch, capfd):
    disable_flock(monkeypatch)
    path = tmp_path / "lock"
    with hold_lock_on_other_node(path, tmp_path) as holder:
        os.kill(holder.pid, signal.SIGSTOP)
        with locks.hold_lock(path, "the holder"):
            os.kill(holder.pid, signal.SIGCONT)
            holder.join(30)
            assert holder.exitcode == 2
            assert path.with_suffix(".lease").exists()
    assert "lost the lock" in capfd.readouterr().err


def test_commands_restart_after_a_kill_on_another_node_without_flock(tmp_path, monkeypatch, capsys):
    disable_flock(monkeypatch)
    manifest = write_corpus(tmp_path / "corpus", clips=6)
    prepared = tmp_path / "prepared"
    prepare_arguments = ["prepare", str(manifest), "--output", str(prepared)]
    assert main(prepare_arguments) == 0
    (store_directory,) = (prepared / "features").glob("mels_v*")
    for path in store_directory.iterdir():
        path.unlink()
    for path in (prepared / ".prepare/lock", store_directory / LOCK_FILE, tmp_path / "run/.lock"):
        with hold_lock_on_other_node(path, tmp_path):
            pass
    assert main(prepare_arguments) == 0
    assert run_train(prepared / "train.tsv", tmp_path / "run", "trainer.max_steps=1") == 0
    output = capsys.readouterr().out
    for holder in ("the job that is preparing", "the process that is writing the mel store", "the job that holds"):
        assert f"Waiting for {holder} {tmp_path}" in output
