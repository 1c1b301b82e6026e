"""SEEG: Semantic Energized Co-speech Gesture Generation (Liang et al., CVPR 2022)."""
