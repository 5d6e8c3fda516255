from types import SimpleNamespace

import pytest
from support import write_corpus

from f5_lightning.data.manifest import Clip, read_manifest
from f5_lightning.errors import InputError
from f5_lightning.evaluation.candidates import build_candidates
from f5_lightning.evaluation.pairs import PromptSelector, build_clip_pairs, format_pair_list, read_list_pairs
from f5_lightning.synthesis.request_lists import read_list
from f5_lightning.training.validation_synthesis import select_held_out_pairs


def test_each_text_is_prompted_by_its_own_speaker_whatever_the_order_of_the_rows(manifest):
    clips = list(read_manifest(manifest))
    speakers_by_audio = {clip.audio: clip.speaker for clip in clips}
    pairs = build_clip_pairs(clips, 10, manifest)
    assert pairs == build_clip_pairs(reversed(clips), 10, manifest)
    assert sorted(pair.speaker for pair in pairs) == 5 * ["0"] + 5 * ["1"]
    for pair in pairs:
        assert speakers_by_audio[pair.prompt_audio] == speakers_by_audio[pair.true_audio] == pair.speaker
        assert pair.prompt_text != pair.text


def test_a_prompt_has_a_suitable_duration_and_a_different_text():
    seconds = {"target": 5, "again": 5, "word": 0.5, "good": 6, "speech": 25}
    clips = [Clip(name, f"{name}.wav", "Hi." if name in ("target", "again") else name) for name in seconds]
    assert PromptSelector(clips, lambda clip: seconds[clip.id]).select_prompt(clips[0]).id == "good"


def test_any_id_becomes_a_files_name_and_the_pairs_read_back_as_a_list(manifest, tmp_path):
    ids = ["../up", "a/B", "a/b", "a b", "ż" * 300]
    clips = [
        clip._replace(id=name, speaker="one", text=f'"{clip.text}" she said, "{index}"')
        for index, (name, clip) in enumerate(zip(ids, read_manifest(manifest), strict=False))
    ]
    pairs = build_clip_pairs(clips, 10, manifest)
    (tmp_path / "pairs.tsv").write_text("\n".join(format_pair_list(pairs)))
    requests = read_list(tmp_path / "pairs.tsv", tmp_path)
    assert [request.text for request in requests] == [pair.text for pair in pairs]
    assert [request.output.resolve().parent for request in requests] == 5 * [tmp_path]


def test_a_manifest_without_pairs_or_passed_as_a_list_raises_a_specific_error(tmp_path):
    manifest = write_corpus(tmp_path, clips=2)
    with pytest.raises(InputError, match="no speaker has two clips"):
        build_clip_pairs(read_manifest(manifest), 10, manifest)
    with pytest.raises(InputError, match="pass it as --manifest"):
        read_list_pairs(manifest, None, None)
    manifest = write_corpus(tmp_path / "more", clips=4)
    (manifest.parent / "wavs/clip2.wav").unlink()
    with pytest.raises(InputError, match=r"train\.tsv:3: cannot read the audio file"):
        build_clip_pairs(read_manifest(manifest), 10, manifest)


def test_the_published_lists_are_read_with_their_true_recordings(manifest, tmp_path):
    audio_bytes = (manifest.parent / "wavs/clip0.wav").read_bytes()
    chapters = "data/test-clean/4992"
    files = ["prompts/p.wav", "wavs/a.wav", f"{chapters}/418/4992-418-9.flac", f"{chapters}/232/4992-232-0.flac"]
    for name in files:
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_bytes(audio_bytes)
    (tmp_path / "meta.lst").write_text('a|Hi "you|prompts/p.wav|Go on.\nb|Hi.|prompts/p.wav|Stop.|wavs/b.wav\n')
    (tmp_path / "pc.lst").write_text('4992-418-9\t4.355\t"Well\t4992-232-0\t6.645\tBut "more".\n')
    seed, _ = read_list_pairs(tmp_path / "meta.lst", None, None)
    (libri,) = read_list_pairs(tmp_path / "pc.lst", tmp_path / "data", None)
    assert (seed.name, seed.prompt_text, seed.text) == ("a", 'Hi "you', "Go on.")
    assert (libri.name, libri.prompt_text, libri.text, libri.speaker) == ("4992-232-0", '"Well', 'But "more".', "4992")
    actual = [seed.prompt_audio, seed.true_audio, libri.prompt_audio, libri.true_audio]
    assert actual == [str(tmp_path / name) for name in files]


def test_checkpoints_are_named_by_their_distinguishing_path_components(tmp_path):
    checkpoints = ["runs/a/checkpoints/best.ckpt", "runs/b/checkpoints/best.ckpt", "runs/b", "runs/b"]
    candidates = build_candidates(checkpoints, [], tmp_path, [SimpleNamespace(true_audio=None)])
    assert [candidate.directory for candidate in candidates] == [
        tmp_path / name for name in ("a-best", "b-best", "b", "b_2")
    ]


def test_validation_synthesis_prefers_sentences_to_single_words():
    seconds = [0.5, 0.6, 0.5, 0.7, 0.4, 4, 5, 6, 19]

    class ValidationSet(list):
        get_clip = list.__getitem__
        frame_counts = [100 * duration for duration in seconds]

    data = SimpleNamespace(
        valid_set=ValidationSet(Clip(f"c{n}", f"{n}.wav", f"Text {n}.", speaker=str(n % 2)) for n in range(9)),
        mel=SimpleNamespace(frames_per_second=100),
        trained_range=SimpleNamespace(max_seconds=20),
    )
    pairs = select_held_out_pairs(data, 3)
    assert sorted(seconds[pair.target_index] for pair in pairs) == [4, 5, 6]
    assert all(pair.prompt.speaker == pair.target.speaker and pair.prompt != pair.target for pair in pairs)
