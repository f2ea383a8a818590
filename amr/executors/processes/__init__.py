"""The process engine. Each folder holds the code of one kind of process."""
