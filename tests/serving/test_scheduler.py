import asyncio
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import SENTENCES, SPEECH_PATH, create_random_synthesizer

from f5_lightning import InputError
from f5_lightning.serving.scheduler import MAX_UNREAD_SECONDS, Scheduler


class SchedulerHarness:
    """`batches` has the frame counts of each batch's chunks."""

    def __init__(self, turbo):
        self.synthesizer = create_random_synthesizer(turbo)
        self.synthesizer.vocoder.ITERATIONS = 1
        self.voices = [
            self.synthesizer.voice(f"{SPEECH_PATH}#t=0,2.5", SENTENCES[0]),
            self.synthesizer.voice(f"{SPEECH_PATH}#t=2.5,5.7", SENTENCES[1]),
        ]
        self.scheduler = Scheduler(torch.device("cpu"))
        self.batches = []
        generate_mels = self.synthesizer.engine.generate_mels

        def record_and_generate_mels(infill_requests, sampling):
            self.batches.append([request.frame_count for request in infill_requests])
            return generate_mels(infill_requests, sampling)

        self.synthesizer.engine.generate_mels = record_and_generate_mels

    def open_stream(self, text, voice, **options):
        resolved_options = self.synthesizer.resolve_options(**{"steps": 1} | options)
        chunks = self.synthesizer.plan_text(text, {"": voice}, resolved_options)
        return self.scheduler.stream_chunks(self.synthesizer.engine, chunks, resolved_options)


async def collect_stream(stream):
    return [speech async for speech in stream]


async def collect_streams(streams):
    return await asyncio.gather(*map(collect_stream, streams), return_exceptions=True)


@pytest.mark.parametrize(("turbo", "cores"), [(True, 1), (False, 2)])
def test_requests_share_batches_and_match_unbatched_output(turbo, cores):
    torch.set_num_threads(cores)
    harness = SchedulerHarness(turbo)
    torch.set_num_threads(1)
    option_sets = [{"seed": 1}, {"seed": 2}, {"speed": 1.1}, {}, {"steps": 2}, {"guidance": 0}]
    option_sets += [{"guide_prompt": False}, {"guide_prompt": False}]
    requests = []
    for index, options in enumerate(option_sets):
        start = index % 3
        count = 4 if index % 2 else 1
        text = " ".join(SENTENCES[start : start + count])
        requests.append((text, harness.voices[index % 2], options))
    batched_results = asyncio.run(
        collect_streams([harness.open_stream(text, voice, **options) for text, voice, options in requests])
    )
    assert max(map(len, harness.batches)) > 1
    for (text, voice, options), speeches in zip(requests, batched_results, strict=True):
        expected = harness.synthesizer.synthesize(text, voice, **{"steps": 1} | options)
        np.testing.assert_allclose(np.concatenate([speech.mel for speech in speeches]), expected.mel, atol=1e-3)
    torch.set_num_threads(1)


def test_requests_share_batches_in_half_precision_too():
    harness = SchedulerHarness(turbo=True)
    harness.synthesizer.engine.precision = "bfloat16"
    streams = [harness.open_stream("Hi.", harness.voices[0]) for _ in range(4)]
    asyncio.run(collect_streams(streams))
    assert len(harness.batches) < len(streams)


def test_a_first_chunk_has_priority_over_pending_later_chunks():
    harness = SchedulerHarness(turbo=True)
    harness.synthesizer.engine.precision = "int8"  # int8 is never batched, so the order is observable

    async def run_scenario():
        streams = [harness.open_stream(" ".join(SENTENCES[:4]), harness.voices[0]) for _ in range(5)]
        short_stream = harness.open_stream("Hi.", harness.voices[0])
        await asyncio.gather(*map(anext, streams))
        initial_batch_count = len(harness.batches)
        speech, *_ = await asyncio.gather(anext(short_stream), *map(collect_stream, streams))
        return harness.batches[initial_batch_count:], len(speech.mel)

    batches, frames = asyncio.run(run_scenario())
    assert len(batches) > 10
    assert batches.index([frames]) <= 1


def test_a_flood_of_new_requests_does_not_starve_an_active_stream(monkeypatch):
    monkeypatch.setattr("f5_lightning.serving.scheduler.MAX_LEAD_SECONDS", 0.05)
    harness = SchedulerHarness(turbo=True)
    harness.synthesizer.engine.precision = "int8"

    async def run_scenario():
        long_stream = harness.open_stream(" ".join(SENTENCES[:4]), harness.voices[0])
        long_task = asyncio.create_task(collect_stream(long_stream))
        remaining_requests = list(range(100))

        async def submit_short_requests():
            while remaining_requests and not long_task.done():
                remaining_requests.pop()
                await collect_stream(harness.open_stream("Hi.", harness.voices[0]))

        await asyncio.gather(long_task, *(submit_short_requests() for _ in range(4)))
        return remaining_requests

    assert asyncio.run(run_scenario())


def test_unread_speech_is_bounded_and_closing_the_stream_cancels_the_job():
    harness = SchedulerHarness(turbo=True)
    frame_rate = harness.synthesizer.engine.frame_rate

    async def run_scenario():
        stream = harness.open_stream(" ".join(SENTENCES * 7), harness.voices[0], guidance=0)
        frames_read = 0
        while frames_read < (MAX_UNREAD_SECONDS + 10) * frame_rate:
            frames_read += len((await anext(stream)).mel)
        # A second request allows the scheduler time to advance the first one.
        other = await collect_stream(harness.open_stream(" ".join(SENTENCES * 2), harness.voices[0], guidance=0))
        unread_frames = sum(map(sum, harness.batches)) - frames_read - sum(len(speech.mel) for speech in other)
        await stream.aclose()
        harness.batches.clear()
        await collect_stream(harness.open_stream("Hi.", harness.voices[0]))
        return unread_frames / frame_rate

    assert 10 < asyncio.run(run_scenario()) < MAX_UNREAD_SECONDS + 5
    assert len(harness.batches) == 1


def test_a_failed_request_does_not_affect_the_others():
    harness = SchedulerHarness(turbo=True)
    valid_voice = harness.voices[0]
    voices = [valid_voice, valid_voice, valid_voice, replace(valid_voice, gain=np.nan), valid_voice]
    results = asyncio.run(collect_streams([harness.open_stream(SENTENCES[2], voice) for voice in voices]))
    assert max(map(len, harness.batches)) == 3
    assert [type(result) for result in results] == [list, list, list, InputError, list]
