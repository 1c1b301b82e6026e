"""Training tasks for GesTran: the tokenizer and the translator."""
