from dataclasses import replace

import pytest
from cospeech.core.errors import CospeechError
from cospeech.training.corpus import Corpus, CorpusEntry, write_corpus_recording
from cospeech.training.zero_shot import hold_out_rare_words_as_test_split


def test_zero_shot_split_excludes_the_rarest_words_from_training(toy_recording, tmp_path):
    texts = ("a b", "a b Zebra!", "a b c", "b c zebra", "a c", "a b c")
    for index, text in enumerate(texts):
        recording = toy_recording(index)
        words = tuple(replace(recording.conditions.words[0], text=word) for word in text.split())
        write_corpus_recording(
            tmp_path, str(index), replace(recording, conditions=replace(recording.conditions, words=words))
        )
    entries = [CorpusEntry(str(index), "train", "toy", "Toy", 150) for index in range(len(texts))]
    corpus = Corpus(tmp_path, {"Toy": ""}, entries)
    assert [
        entry.name for entry in hold_out_rare_words_as_test_split(corpus, 0.2).entries if entry.split == "test"
    ] == ["1", "3"]
    with pytest.raises(CospeechError, match="between 0 and 1"):
        hold_out_rare_words_as_test_split(corpus, 2)
