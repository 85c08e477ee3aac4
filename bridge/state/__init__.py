"""What Bridge keeps on disk. Changes to it are additive, so that the release before can still read it."""
