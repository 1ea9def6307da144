"""A folder for each task, with its model, parser and objective. The files here are what they share."""
