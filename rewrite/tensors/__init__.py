"""Rules on tensor programs: stating them, proving them for all sizes, and saturating with them."""
