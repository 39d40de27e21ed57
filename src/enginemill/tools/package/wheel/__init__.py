"""One wheel that holds an engine, the code that runs it, and samples to check it on."""
