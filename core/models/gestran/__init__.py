"""GesTran: a language model that translates speech into gesture tokens (Xu et al., ACL 2024)."""
