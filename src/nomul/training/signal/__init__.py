"""The trainers for signals: convolutional networks by gradient descent, and counts of random filters."""
