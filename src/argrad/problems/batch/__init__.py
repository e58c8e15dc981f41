"""Problems of different sizes and structure, with their costs end to end."""
