"""Its bodies, answers and operations. Nothing here imports the server or a database."""
