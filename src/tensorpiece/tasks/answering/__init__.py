"""`QuestionAnswerer`."""
