"""Files: our archive format, and the models and logs of other libraries."""
