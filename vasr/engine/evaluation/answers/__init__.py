"""Other systems' answers: the problems that they are shown, and the tables that they return."""
