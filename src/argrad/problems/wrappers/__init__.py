"""Problems that solve another one in another way: in parallel, or from a pool."""
