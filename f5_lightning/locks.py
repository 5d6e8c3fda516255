"""Inter-process file locks that never outlive their holder, also on a filesystem without `flock`."""

import errno
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

LEASE_SECONDS = 30.0
"""A lease expires after this long without a heartbeat. All processes that share a lock must use the same value."""
HEARTBEATS_PER_LEASE = 10
POLL_SECONDS = 0.25
# Lustre without its flock option reports ENOSYS, and NFS without a lock manager ENOLCK.
UNSUPPORTED_ERRNOS = {errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP}
wait_log = logging.getLogger("f5_lightning.waiting")
"""Logs what a process is blocked on. It stays enabled on every node of a run."""


@contextmanager
def hold_lock(path: Path, reason: str, timeout_seconds: float | None = None) -> Iterator[None]:
    """Hold the lock `path`. If another process has it, log "Waiting for `reason`" and block.

    Raises `filelock.Timeout` if a live process still holds it after `timeout_seconds`.
    """
    lock: filelock.BaseFileLock = filelock.FileLock(path, fallback_to_soft=False)
    try:
        _acquire_lock(lock, f"Waiting for {reason}.", timeout_seconds)
    except OSError as error:
        if error.errno not in UNSUPPORTED_ERRNOS:
            raise
        lock = _acquire_lease(path, reason, timeout_seconds)
    try:
        yield
    finally:
        lock.release()


def _acquire_lease(path: Path, reason: str, timeout_seconds: float | None) -> filelock.BaseFileLock:
    """A lease is a marker file that its holder touches periodically, so any node can detect a dead holder."""
    heartbeat_seconds = LEASE_SECONDS / HEARTBEATS_PER_LEASE
    lease = filelock.SoftFileLease(
        path.with_name(f"{path.name}.lease"),
        lease_duration=LEASE_SECONDS,
        heartbeat_interval=heartbeat_seconds,
        on_compromise=_exit_on_lost_lease,
    )
    if timeout_seconds is not None:
        timeout_seconds += LEASE_SECONDS + heartbeat_seconds + 2 * POLL_SECONDS
    message = f"Waiting for {reason}. If it was killed, its lock expires in {LEASE_SECONDS:g} s."
    _acquire_lock(lease, message, timeout_seconds)
    return lease


def _acquire_lock(lock: filelock.BaseFileLock, wait_message: str, timeout_seconds: float | None) -> None:
    with suppress(filelock.Timeout):
        lock.acquire(timeout=0)
    if not lock.is_locked:
        if timeout_seconds != 0:
            wait_log.info(wait_message)
        lock.acquire(timeout=-1 if timeout_seconds is None else timeout_seconds, poll_interval=POLL_SECONDS)


def _exit_on_lost_lease(compromise: "filelock.LeaseCompromise") -> None:
    """Runs on the heartbeat thread. Another process may own the files now, so no cleanup code may write to them."""
    try:
        print(
            f"error: lost the lock {compromise.lock_file} ({compromise.reason}). It was deleted, or this process could "
            f"not renew it for {LEASE_SECONDS:g} s. If no other job has taken over, run the same command again.",
            file=sys.stderr,
            flush=True,
        )
    finally:
        os._exit(2)
