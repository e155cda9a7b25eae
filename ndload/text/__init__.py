"""What the readers of text files share."""
