"""Motion quality metrics: those of the papers, and statistics compared with recorded speakers."""
