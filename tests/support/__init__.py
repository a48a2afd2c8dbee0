"""Model writers, oracles and fixtures that several test modules share."""
