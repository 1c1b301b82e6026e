"""A tiny LLaMA, trained on the toy corpus."""

import pytest
import torch
from cospeech.training.train import train_named_model
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM


@pytest.fixture(scope="session")
def tiny_settings(tmp_path_factory, toy_words):
    directory = tmp_path_factory.mktemp("llama")
    names = ["<s>", "<unk>", ",", ".", *(word.strip(",.") for word in toy_words)]
    tokenizer = Tokenizer(models.WordLevel({name: index for index, name in enumerate(names)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(directory / "tokenizer.json"))
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2, "num_key_value_heads": 1}
    config = LlamaConfig(vocab_size=len(names), num_hidden_layers=2, bos_token_id=0, **sizes)
    torch.manual_seed(1)  # an earlier test can leave seed 0, which gives the weights of `pretrained = false`
    LlamaForCausalLM(config).save_pretrained(directory)
    model_settings = {
        "width": 32,
        "adapter_dilations": [1, 2],
        "layers": 2,
        "lora_rank": 8,
        "chained_phrases": 3,
        "text_tokens": 8,
        "phrase_steps": 24,
    }
    training_settings = {
        "batch_size": 8,
        "word_batch_size": 64,
        "learning_rate": 8e-3,
        "scripts": False,
        "validations": 1,
    }
    return {"backbone": str(directory), **model_settings, **training_settings}


@pytest.fixture(scope="session")
def trained(tmp_path_factory, toy_corpus, tiny_settings):
    """Return the pack's directory, and the validation metrics of the tokenizer and of the translator."""
    directory = tmp_path_factory.mktemp("pack")
    model_settings = {"codes": 32, "groups": 10, "width": 32, "encoder_layers": 1, "decoder_layers": 1}
    training_settings = {
        "steps": 200,
        "batch_size": 8,
        "window_steps": 16,
        "learning_rate": 5e-3,
        "validations": 1,
    }
    tokenizer_metrics = train_named_model(
        "tokenizer", toy_corpus, directory, overrides=model_settings | training_settings
    )
    return (
        directory,
        tokenizer_metrics,
        train_named_model("gestran", toy_corpus, directory, overrides=tiny_settings | {"steps": 200}),
    )
