"""Creates subscriptions, looks them up, and links them to resolved authors."""
