"""One module for each subject. Its `view` turns a record into a page, and computes nothing."""
