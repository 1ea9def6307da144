"""One public model a file: head, loss and answer. The other files are what they share."""
