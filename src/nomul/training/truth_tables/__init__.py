"""Networks of truth tables, trained by backfitting: each table in turn is fitted to what the others leave."""
