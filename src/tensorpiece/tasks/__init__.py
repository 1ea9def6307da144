"""A folder for each task, with its model, preprocessor and objective. The files here are what they share."""
