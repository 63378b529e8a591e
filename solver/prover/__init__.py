"""Do these facts imply that claim? Four tiers: normal form, bounds, sampling and Z3."""
