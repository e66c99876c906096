"""The commands. They parse, call the library and print."""
