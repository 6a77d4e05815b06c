"""Access to the data in Redis that several services use, one module for each entity."""
