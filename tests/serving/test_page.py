"""Tests of the page in Chromium, with an audio file as the microphone input."""

import re

import av
import numpy as np
import pytest
import soundfile
from support import RATE, SENTENCES, SPEECH_PATH, find_chromium, import_dependency

from f5_lightning.asr.matching import compute_letter_error_rate
from f5_lightning.asr.whisper import Recognizer
from f5_lightning.audio.io import load_audio

pytestmark = pytest.mark.slow
playwright = import_dependency("playwright.sync_api")
expect = playwright.expect
THREE_HUNDRED_WORDS = " ".join(SENTENCES * 6)
# Records how many seconds of audio are scheduled for playback.
PLAYBACK_SPY_SCRIPT = """
window.played = 0;
const start = AudioBufferSourceNode.prototype.start;
AudioBufferSourceNode.prototype.start = function (when) {
  window.played += this.buffer.duration;
  window.speaker = this.context;
  start.call(this, when);
};
"""


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    """A recording of the first sentence."""
    path = tmp_path_factory.mktemp("clip") / "ferry.wav"
    soundfile.write(path, load_audio(f"{SPEECH_PATH}#t=0,2.5", RATE), RATE)
    return path


@pytest.fixture(scope="module")
def context(server, clip):
    chromium = find_chromium()
    flags = [
        "--disable-quic",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        "--no-proxy-server",
        "--disable-gpu",
        "--use-fake-device-for-media-stream",
        f"--use-file-for-fake-audio-capture={clip}",
    ]
    expect.set_options(timeout=60_000)
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=flags)
        context = browser.new_context(viewport={"width": 390, "height": 800}, permissions=["microphone"])
        context.set_default_timeout(60_000)
        context.add_init_script(PLAYBACK_SPY_SCRIPT)
        yield context
        browser.close()


@pytest.fixture(scope="module")
def tab(context):
    return context.new_page()


@pytest.fixture
def page(server, tab):
    """A freshly loaded page. It must throw no error, and send no request to another host."""
    errors = []

    def record_external_request(request):
        if not request.url.startswith((server.url, "blob:", "data:")):
            errors.append(request.url)

    def record_error(error):
        errors.append(error)

    tab.on("pageerror", record_error)
    tab.on("request", record_external_request)
    tab.goto(server.url)
    expect(get_button(tab, "Speak")).to_be_enabled()
    yield tab
    tab.evaluate("sessionStorage.clear()")
    tab.remove_listener("pageerror", record_error)
    tab.remove_listener("request", record_external_request)
    assert not errors


@pytest.fixture(scope="module")
def recognizer(server, whisper):
    recognizer = Recognizer(whisper, server.synthesizer.model.device)
    recognizer.load_model()  # on a busy machine, loading alone can exceed a test's timeout
    return recognizer


@pytest.fixture
def with_whisper(server, recognizer, monkeypatch):
    monkeypatch.setattr(server.synthesizer.engine, "recognizer", recognizer)


def get_button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def get_alert(page):
    return page.get_by_role("alert")


def get_transcript_field(page):
    return page.get_by_label("What the recording says")


def upload_reference(page, file):
    page.get_by_label("Voice", exact=True).select_option(label="A recording of your own")
    with page.expect_file_chooser() as chooser:
        get_button(page, "Upload a file").click()
    chooser.value.set_files(file)


def submit_text(page, text):
    page.get_by_label("Text to speak").fill(text)
    get_button(page, "Speak").click()


def wait_for_results(page, count=1):
    """Wait until `count` results are complete, and return them, newest first."""
    expect(page.get_by_role("link", name="Download")).to_have_count(count)
    expect(get_button(page, "Speak")).to_be_enabled()
    return page.get_by_role("article")


def download_result(page, result):
    with page.expect_download() as download:
        result.get_by_role("link", name="Download").click()
    samples, rate = soundfile.read(download.value.path())
    assert rate == RATE
    return download.value.suggested_filename, samples


def test_a_named_voice_speaks_with_the_chosen_steps_and_guidance(server, page):
    assert page.get_by_label("Voice", exact=True).locator("option").all_inner_texts()[:2] == ["Anna", "Ben"]
    page.get_by_label("Voice", exact=True).select_option("Ben")
    page.get_by_label("Steps").fill("3")
    page.get_by_label("Guidance").fill("0.5")
    submit_text(page, "hello [pause 0.3] world")
    name, samples = download_result(page, wait_for_results(page))
    expected = server.synthesizer.synthesize("hello [pause 0.3] world", server.voices["Ben"], steps=3, guidance=0.5)
    np.testing.assert_allclose(samples, expected.waveform, atol=1e-4)
    assert name == "fox_step_2-Ben-speed_1-steps_3-guidance_0.5-seed_0.wav"
    player = page.get_by_label("Speech", exact=True)
    assert player.evaluate("audio => audio.play().then(() => audio.duration)") == pytest.approx(expected.seconds, 0.01)


def test_the_transcription_fills_the_transcript_field_and_can_be_corrected(server, page, clip, with_whisper):
    upload_reference(page, clip)
    submit_text(page, "hello")
    wait_for_results(page)
    transcript = get_transcript_field(page).input_value()
    assert compute_letter_error_rate(transcript, SENTENCES[0], "en") < 0.15
    assert transcript != transcript.lower()
    get_transcript_field(page).fill("The fairy leaves the island, at eleven.")
    get_button(page, "Speak").click()
    wait_for_results(page, 2)
    assert (
        server.synthesizer.frontend.decode_ids(server.batches[-1][0].ids)
        == "the fairy leaves the island at eleven. hello"
    )


def test_a_long_reference_and_its_transcript_are_truncated_with_a_notice(server, page, with_whisper):
    upload_reference(page, SPEECH_PATH)
    get_transcript_field(page).fill(" ".join(SENTENCES))
    submit_text(page, "hello")
    expect(wait_for_results(page)).to_contain_text(re.compile("too long for this model.*The ferry", re.IGNORECASE))

    get_transcript_field(page).fill("")
    get_button(page, "Speak").click()
    wait_for_results(page, 2)
    expect(page.locator("#reference")).to_contain_text("too long for this model, so it was cut to")
    # The transcript matches the excerpt that is in the player and is passed to the model.
    transcript = get_transcript_field(page).input_value()
    assert (
        min(
            compute_letter_error_rate(transcript, " ".join(SENTENCES[start:][:n]), "en")
            for start in range(6)
            for n in (1, 2)
        )
        < 0.15
    )
    seconds = page.get_by_label("The recording", exact=True).evaluate("audio => audio.duration")
    assert seconds < 6.1
    assert len(server.batches[-1][0].prefix_mel) * 256 / RATE == pytest.approx(seconds, abs=0.5)


def test_a_recording_from_the_microphone_is_the_reference(server, page):
    page.get_by_label("Voice", exact=True).select_option(label="A recording of your own")
    submit_text(page, "hello")
    expect(get_alert(page)).to_contain_text("Upload or record")
    get_button(page, "Record").click()
    expect(get_button(page, "Finish recording")).to_be_enabled()
    page.wait_for_timeout(2000)
    get_button(page, "Finish recording").click()
    get_button(page, "Speak").click()
    expect(get_alert(page)).to_have_text("This server cannot listen to recordings. Type what yours says.")
    get_transcript_field(page).fill(SENTENCES[0])
    get_button(page, "Speak").click()
    expect(wait_for_results(page)).to_contain_text("microphone")
    assert len(server.batches[-1][0].prefix_mel) * 256 / RATE > 1


def test_a_long_text_plays_from_its_first_chunk_shows_accurate_progress_and_stops(server, context, page):
    with server.block_batch(batch=1):
        submit_text(page, THREE_HUNDRED_WORDS)
        page.wait_for_function("() => window.played > 0 && window.speaker.currentTime > 0")
        server.wait_until(lambda: len(server.batches) == 2)
        generated_seconds, total_seconds = page.get_by_role("progressbar").evaluate("bar => [bar.value, bar.max]")
        options = server.synthesizer.resolve_options()
        chunks = server.synthesizer.plan_text(THREE_HUNDRED_WORDS, {"": server.voices["Anna"]}, options)
        assert generated_seconds == pytest.approx(chunks[0].frame_count * 256 / RATE, abs=0.02)
        assert total_seconds == pytest.approx(sum(chunk.frame_count for chunk in chunks) * 256 / RATE, rel=0.01)
        assert page.get_by_label("Spectrogram").locator("img").bounding_box()["height"] >= 100

        second_page = context.new_page()
        second_page.goto(server.url)
        submit_text(second_page, "word")
        wait_for_results(second_page)
        second_page.close()

        get_button(page, "Stop").click()
        server.wait_until(lambda: server.get_active_request_count() == 0)
    expect(wait_for_results(page)).to_contain_text(f"Stopped after {generated_seconds:.1f} of {total_seconds:.1f} s")
    name, samples = download_result(page, wait_for_results(page))
    assert name.endswith("-unfinished.wav")
    assert len(samples) == pytest.approx(generated_seconds * RATE)
    assert page.evaluate("window.speaker.state") == "closed"
    assert server.started_chunk_count < 5
    expect(get_alert(page)).to_have_count(0)


def test_a_reload_cancels_the_job_and_keeps_the_texts(server, page, clip):
    upload_reference(page, clip)
    get_transcript_field(page).fill(SENTENCES[0])
    with server.block_batch(batch=0):
        submit_text(page, THREE_HUNDRED_WORDS)
        server.wait_until(lambda: server.batches)
        page.reload()
        server.wait_until(lambda: server.get_active_request_count() == 0)
    expect(page.get_by_label("Text to speak")).to_have_value(THREE_HUNDRED_WORDS)
    expect(get_transcript_field(page)).to_have_value(SENTENCES[0])
    submit_text(page, "hello")
    expect(wait_for_results(page)).to_contain_text("ferry.wav")
    assert server.started_chunk_count == 2


def test_results_keep_the_name_and_step_of_their_checkpoint(server, page):
    page.get_by_label("Compare with").select_option("step_0000001")
    submit_text(page, "hello")
    results = wait_for_results(page, 2)
    page.get_by_label("Compare with").select_option("last")
    page.get_by_label("Checkpoint").select_option("step_0000001")
    expect(results.get_by_role("heading")).to_have_text(["fox, step 1", "fox, step 2"])
    earlier_name, earlier = download_result(page, results.first)
    later_name, later = download_result(page, results.last)
    assert earlier_name.startswith("fox_step_1-")
    assert later_name.startswith("fox_step_2-")
    assert not np.array_equal(earlier, later)
    assert server.loaded_synthesizers[-1] is not server.synthesizer
    assert server.loaded_synthesizers[-1].engine.recognizer is server.synthesizer.engine.recognizer
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_a_server_or_network_failure_shows_an_error_and_keeps_the_texts(server, context, page, clip):
    upload_reference(page, clip)
    get_transcript_field(page).fill(SENTENCES[0])
    submit_text(page, "hello")
    wait_for_results(page)
    context.set_offline(True)
    submit_text(page, "hello again")
    expect(get_alert(page)).to_contain_text("The server cannot be reached. Check that it is running")
    context.set_offline(False)

    with server.block_batch(batch=0):
        get_button(page, "Speak").click()
        server.wait_until(lambda: server.batches)
        server.stop_server()
    try:
        expect(get_alert(page)).to_contain_text("The connection broke off")
    finally:
        server.start_server()
    expect(page.get_by_label("Text to speak")).to_have_value("hello again")
    expect(get_transcript_field(page)).to_have_value(SENTENCES[0])
    get_button(page, "Speak").click()  # the restarted server does not have the upload
    wait_for_results(page, 2)
    expect(get_alert(page)).to_have_count(0)


def test_an_invalid_text_gets_a_readable_error(server, page, monkeypatch):
    submit_text(page, "word " * 40_000)
    expect(get_alert(page)).to_have_text("The text has 200000 characters, over the limit of 4096. Speak it in parts.")
    text = "a <img src=x> 猫"
    submit_text(page, text)
    expect(get_alert(page)).to_contain_text(re.compile("^The text has symbols that this model cannot say.*猫.*remove"))
    monkeypatch.setattr(type(server.synthesizer.frontend), "rejects_unknown_symbols", False)
    get_button(page, "Speak").click()
    expect(wait_for_results(page)).to_contain_text(re.compile("猫.*They are not spoken"))
    expect(wait_for_results(page).get_by_text(text, exact=True)).to_be_visible()


def test_bad_uploads_get_a_readable_error_and_a_webm_works(page, clip, tmp_path):
    (tmp_path / "notes.txt").write_text("Not a sound.")
    with (tmp_path / "large.wav").open("wb") as file:
        file.truncate(25_000_000)
    soundfile.write(tmp_path / "silent.wav", np.zeros(RATE), RATE)
    soundfile.write(tmp_path / "long.flac", np.zeros(8000 * 400, np.int16), 8000)
    for name, message in [
        ("notes.txt", "This file cannot be read as sound. Use a WAV, MP3"),
        ("large.wav", "This file is over the limit of 20 MB."),
        ("silent.wav", "This recording is silent."),
        ("long.flac", "This recording lasts over 5 minutes."),
    ]:
        upload_reference(page, tmp_path / name)
        expect(get_alert(page)).to_contain_text(message)

    with av.open(clip) as source, av.open(tmp_path / "voice.webm", "w") as webm:
        stream = webm.add_stream("libopus", rate=48_000)
        for frame in [*source.decode(audio=0), None]:
            webm.mux(stream.encode(frame))
    upload_reference(page, tmp_path / "voice.webm")
    get_transcript_field(page).fill(SENTENCES[0])
    submit_text(page, "hello")
    expect(wait_for_results(page)).to_contain_text("voice.webm")
    expect(get_alert(page)).to_have_count(0)
