"""What reaches an agent: its durable mailbox, and passing notices."""
