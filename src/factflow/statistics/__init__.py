"""What editors learn from ordinary text: covariances and null spaces."""
