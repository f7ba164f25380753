"""File parsers. Data flows one way: bytes, text cells (one reader per format), then a typed table (`dispatch`)."""
