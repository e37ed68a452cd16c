"""Vehicle names as registers spell them: parsing, merging of equivalent labels, and label maps."""
