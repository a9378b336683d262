"""What is kept on disk: the journal, checkpoints and the ledger."""
