"""Messages in channels, threads and conversations, and what is read from them."""
