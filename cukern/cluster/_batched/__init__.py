"""Many k-means problems of one shape, which share their launches."""
