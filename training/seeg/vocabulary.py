"""Word vectors distilled from a sentence encoder, so that a pack needs no download."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn import functional

from ...core.models.seeg.words import RESERVED_ID_COUNT, SENTENCE_END_ID, Vocabulary
from ...core.text.normalization import extract_first_word_token

_BATCH_SIZE = 512


@torch.no_grad()
def distill_word_vectors_from_encoder(model_name: str, vector_size: int, corpus_words: Iterable[str]) -> Vocabulary:
    """Encode each whole word of the encoder's vocabulary and of the corpus, and reduce by whitened PCA."""
    from transformers import AutoModel, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(model_name)
    encoder = AutoModel.from_pretrained(model_name, use_safetensors=True)
    encoder_words = {word for word in tokenizer.get_vocab() if word.isascii() and word.isalpha()}
    all_words = encoder_words | set(map(extract_first_word_token, corpus_words))
    words = sorted(all_words - {""}, key=lambda word: (len(word), word))
    embeddings: list[Tensor] = []
    for start in range(0, len(words), _BATCH_SIZE):
        tokens = tokenizer(words[start : start + _BATCH_SIZE], padding=True, return_tensors="pt")
        embeddings.append((encoder(**tokens).last_hidden_state * tokens["attention_mask"][..., None]).sum(1))
    vectors = functional.normalize(torch.cat(embeddings))
    vectors = torch.linalg.svd(vectors - vectors.mean(0), full_matrices=False).U[:, :vector_size]
    reserved = torch.zeros(RESERVED_ID_COUNT, vector_size)
    reserved[SENTENCE_END_ID] = 1
    return Vocabulary(words, torch.cat([reserved, functional.normalize(vectors) * vector_size**0.5]))
