"""Problems from files, archives and the models of other libraries."""
