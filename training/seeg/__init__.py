"""Training tasks for SEEG: the semantic prompter, the generator and the lexical stage."""
