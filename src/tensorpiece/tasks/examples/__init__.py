"""One parser for each task, from users' data to a typed batch. Every method of a model reads its data through it."""
