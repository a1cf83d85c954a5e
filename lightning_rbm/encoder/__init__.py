"""What an application loads: a schema, the RBMs and a read-out. It needs no Lightning."""
