"""Text as data: from the files that hold it to a model's token ids. docs/text.md states the rules."""
