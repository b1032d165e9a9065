"""Problems made of drawn panels: the published formats, and the store that they are packed into."""
