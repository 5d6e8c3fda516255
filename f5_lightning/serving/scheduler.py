"""Scheduling and batching of the chunks of concurrent requests.

All state is confined to the event loop, so it needs no locks. Only the batches run on worker threads.
"""

import asyncio
import time
from collections import deque
from collections.abc import AsyncGenerator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import torch

from f5_lightning.checkpoint.spec import Sampling
from f5_lightning.synthesis.batch_generation import get_max_batch_size, vocode_chunk
from f5_lightning.synthesis.chunk import Chunk
from f5_lightning.synthesis.engine import Engine
from f5_lightning.synthesis.options import Options
from f5_lightning.synthesis.speech import Speech

# Workers share the GIL, so additional cores go to torch's intra-op threads within each worker.
MAX_CPU_WORKERS = 4
MAX_UNREAD_SECONDS = 30.0
# Caps how far ahead a job's deadline can be, or a client that downloads a whole file would always be scheduled last.
MAX_LEAD_SECONDS = 5.0
# The maximum fraction of padding in a batch. On a CPU, padding frames cost as much as speech frames.
MAX_CPU_PADDING = 0.15
SHARED_OPTIONS = set(Sampling.model_fields) - {"seed", "speed"}


def set_thread_count(count: int) -> None:
    """Set torch's intra-op thread count for the calling thread."""
    if torch.get_num_threads() != count:  # setting it also clears torch's kernel cache
        torch.set_num_threads(count)


class _Job:
    """The scheduling state of one request."""

    def __init__(self, engine: Engine, chunks: Sequence[Chunk], options: Options) -> None:
        self.engine = engine
        self.options = options
        # Jobs with equal keys can share a batch.
        self.batch_key = (id(engine), options.model_dump(include=SHARED_OPTIONS))
        self.pending_chunks = deque(chunks)
        self.result_queue: asyncio.Queue[asyncio.Future[Speech | Exception]] = asyncio.Queue()
        self.is_canceled = False
        self.frames_scheduled = 0
        self.frames_read = 0
        # When the client's playback buffer runs empty. A new job is due immediately, so first chunks have priority.
        self.deadline = time.monotonic()

    @property
    def is_new(self) -> bool:
        return not self.frames_scheduled

    @property
    def is_schedulable(self) -> bool:
        """Unread frames are limited to `frames_read`, so a stalled or disconnected client wastes little compute."""
        max_unread_frames = min(self.frames_read, MAX_UNREAD_SECONDS * self.engine.frame_rate)
        return bool(self.pending_chunks) and self.frames_scheduled - self.frames_read <= max_unread_frames

    def dequeue_item(self) -> "_BatchItem":
        future = asyncio.get_running_loop().create_future()
        item = _BatchItem(self, self.pending_chunks.popleft(), self.is_new, future)
        self.result_queue.put_nowait(item.future)
        self.frames_scheduled += item.chunk.frame_count
        now = time.monotonic()
        playback_start = max(self.deadline, now)
        playback_end = playback_start + item.chunk.frame_count / self.engine.frame_rate
        self.deadline = min(playback_end, now + MAX_LEAD_SECONDS)
        return item


class _BatchItem(NamedTuple):
    """One chunk of a batch, and the future that receives its result."""

    job: _Job
    chunk: Chunk
    is_first: bool
    future: asyncio.Future[Speech | Exception]

    def set_result(self, result: Speech | Exception) -> None:
        if not self.future.done():
            self.future.set_result(result)


class Scheduler:
    """Schedules synthesis for all requests on one `device`.

    On a CPU, one batch per core has higher throughput than one batch on all cores, so there are several workers.
    A batch cannot be interrupted, so one extra worker is reserved for first chunks.
    """

    def __init__(self, device: torch.device) -> None:
        self.core_count = torch.get_num_threads()
        self._on_cpu = device.type == "cpu"
        self._worker_count = min(self.core_count, MAX_CPU_WORKERS) if self._on_cpu else 1
        self._pool = ThreadPoolExecutor(self._worker_count + 1, "synthesis")
        self._jobs: list[_Job] = []
        self._running_batches: list[list[_BatchItem]] = []

    async def stream_chunks(self, engine: Engine, chunks: Sequence[Chunk], options: Options) -> AsyncGenerator[Speech]:
        """Yield the speech of each chunk in order, without pauses. Closing the generator cancels the job."""
        job = _Job(engine, chunks, options)
        self._jobs.append(job)
        try:
            self._start_batches()
            for chunk in chunks:
                future = await job.result_queue.get()
                result = await future
                if isinstance(result, Exception):
                    raise result
                job.frames_read += chunk.frame_count
                self._start_batches()
                yield result
        finally:
            job.is_canceled = True
            self._jobs.remove(job)

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _start_batches(self) -> None:
        batches = []
        while len(self._running_batches) <= self._worker_count:
            jobs = [job for job in self._jobs if self._can_start_job(job)]
            if not jobs:
                break
            batch = self._build_batch(jobs)
            batches.append(batch)
            self._running_batches.append(batch)
        loop = asyncio.get_running_loop()
        for batch in batches:
            busy_worker_count = min(len(self._running_batches), self._worker_count)
            thread_count = max(1, self.core_count // busy_worker_count)
            batch_future = loop.run_in_executor(self._pool, _synthesize_batch, batch, thread_count, loop)
            batch_future.add_done_callback(partial(self._release_worker, batch))

    def _release_worker(self, batch: list[_BatchItem], _: asyncio.Future[None]) -> None:
        self._running_batches = [other for other in self._running_batches if other is not batch]
        self._start_batches()

    def _can_start_job(self, job: _Job) -> bool:
        if not job.is_schedulable:
            return False
        if job.is_new or len(self._running_batches) < self._worker_count:
            return True
        # Only the reserved worker is free. New requests must not occupy all the others while a job is overdue.
        return job.deadline < time.monotonic() and any(batch[0].is_first for batch in self._running_batches)

    def _build_batch(self, jobs: list[_Job]) -> list[_BatchItem]:
        """Batch the chunk with the earliest deadline and as many compatible chunks as fit, in deadline order."""
        first_job = min(jobs, key=lambda job: job.deadline)
        # Batching first chunks with later chunks would increase their latency.
        jobs = [job for job in jobs if job.batch_key == first_job.batch_key and job.is_new == first_job.is_new]
        batch = [first_job.dequeue_item()]
        while True:
            candidate_jobs = [
                job
                for job in jobs
                if job.is_schedulable and self._can_add_chunk(batch, job.pending_chunks[0], first_job)
            ]
            if not candidate_jobs:
                return batch
            earliest_job = min(candidate_jobs, key=lambda job: job.deadline)
            batch.append(earliest_job.dequeue_item())

    def _can_add_chunk(self, batch: list[_BatchItem], chunk: Chunk, first_job: _Job) -> bool:
        lengths = [chunk.total_frames, *(item.chunk.total_frames for item in batch)]
        padded_frames = max(lengths) * len(lengths)
        if self._on_cpu and sum(lengths) < (1 - MAX_CPU_PADDING) * padded_frames:
            return False
        return len(lengths) <= get_max_batch_size(first_job.engine, first_job.options, max(lengths))


def _synthesize_batch(batch: list[_BatchItem], thread_count: int, loop: asyncio.AbstractEventLoop) -> None:
    """Runs on a worker thread. Each chunk's result is set as soon as it is vocoded."""
    set_thread_count(thread_count)
    first_job = batch[0].job
    engine = first_job.engine
    try:
        infill_requests = [item.chunk.to_infill_request(item.job.options.seed) for item in batch]
        mels = engine.generate_mels(infill_requests, first_job.options)
    except Exception as error:
        for item in batch:
            loop.call_soon_threadsafe(item.set_result, error)
        return
    for item, mel in zip(batch, mels, strict=True):
        if item.job.is_canceled:
            continue
        try:
            waveform = vocode_chunk(engine, item.chunk, mel)
            speech = Speech(waveform, engine.spec.mel.fs, mel.cpu().numpy())
        except Exception as error:
            loop.call_soon_threadsafe(item.set_result, error)
        else:
            loop.call_soon_threadsafe(item.set_result, speech)
