"""The gesture models, their common interface and registry, and model packs."""
