"""Text as data: from the files that hold it to a model's token ids. See docs/reference/data.md."""
