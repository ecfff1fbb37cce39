"""From the images that a client sent to those that a job carries."""
