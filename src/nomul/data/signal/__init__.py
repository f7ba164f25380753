"""From files and arrays to windows of samples. A window is an offset into one table, and is never copied."""
